//! Endpoints for the config, and for where each disk stands.

use std::time::Duration;

use camino::Utf8Path;
use disk_lease::{
    DatasetName, DiskId, DiskStatus, Generation, Inventory, Release, Removal,
};
use dropshot::{
    ApiDescription, ApiDescriptionRegisterError, HttpError, HttpResponseOk,
    HttpResponseUpdatedNoContent, Path, Query, UntypedBody, endpoint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Context, bodies};
use crate::agent::Agent;
use crate::config::is_known_kind;
use crate::error::{Error, Result};
use crate::reconciler::Progress;

const DEFAULT_WAIT_MS: u32 = 30_000;

pub fn register(
    api: &mut ApiDescription<Agent>,
) -> Result<(), ApiDescriptionRegisterError> {
    api.register(config_put)?;
    api.register(config_get)?;
    api.register(inventory_get)?;
    api.register(disk_get)?;
    api.register(disk_progress)?;
    api.register(disk_wait)?;
    api.register(disk_fence)
}

#[derive(Serialize, JsonSchema)]
struct SledInventory {
    #[serde(flatten)]
    disks: Inventory,
    #[serde(flatten)]
    reconciler: Progress,
}

#[derive(Deserialize, JsonSchema)]
struct DiskPath {
    id: DiskId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProgressQuery {
    generation: Generation,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitQuery {
    timeout_ms: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FenceQuery {
    dataset: Option<DatasetName>,
}

/// Answers once the config is ledgered, and before it is applied.
#[endpoint { method = PUT, path = "/omicron-config" }]
async fn config_put(
    context: Context,
    body: UntypedBody,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    context.context().reconciler.set_config(bodies::json(&body)?).await?;
    Ok(HttpResponseUpdatedNoContent())
}

/// The ledgered config, or null.
#[endpoint { method = GET, path = "/omicron-config" }]
async fn config_get(
    context: Context,
) -> Result<HttpResponseOk<serde_json::Value>, HttpError> {
    let config = context.context().reconciler.config();
    Ok(HttpResponseOk(serde_json::json!(config.as_deref())))
}

#[endpoint { method = GET, path = "/inventory" }]
async fn inventory_get(
    context: Context,
) -> Result<HttpResponseOk<SledInventory>, HttpError> {
    let agent = context.context();
    let reconciler = agent.reconciler.progress();
    let disks = agent.registry.inventory();
    Ok(HttpResponseOk(SledInventory { disks, reconciler }))
}

#[endpoint { method = GET, path = "/disks/{id}" }]
async fn disk_get(
    context: Context,
    path: Path<DiskPath>,
) -> Result<HttpResponseOk<DiskStatus>, HttpError> {
    Ok(HttpResponseOk(status(&context, path.into_inner().id)?))
}

/// How far the removal of one disk has come, regardless of other disks.
#[endpoint { method = GET, path = "/disks/{id}/progress" }]
async fn disk_progress(
    context: Context,
    path: Path<DiskPath>,
    query: Query<ProgressQuery>,
) -> Result<HttpResponseOk<Removal>, HttpError> {
    let (id, generation) =
        (path.into_inner().id, query.into_inner().generation);
    let inventory = context.context().registry.inventory();
    Ok(HttpResponseOk(inventory.progress(id, generation)))
}

/// The disk's status once it is relinquished, or when the time is up.
#[endpoint { method = GET, path = "/disks/{id}/wait" }]
async fn disk_wait(
    context: Context,
    path: Path<DiskPath>,
    query: Query<WaitQuery>,
) -> Result<HttpResponseOk<DiskStatus>, HttpError> {
    let id = path.into_inner().id;
    let timeout = query.into_inner().timeout_ms.unwrap_or(DEFAULT_WAIT_MS);
    let timeout = Duration::from_millis(timeout.into());
    _ = release(&context, id)?.relinquished_within(timeout).await;
    Ok(HttpResponseOk(status(&context, id)?))
}

/// Cuts off the leases on a releasing disk, or the files in a withdrawn
/// dataset.
#[endpoint { method = POST, path = "/disks/{id}/fence" }]
async fn disk_fence(
    context: Context,
    path: Path<DiskPath>,
    query: Query<FenceQuery>,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let id = path.into_inner().id;
    if let Some(dataset) = query.into_inner().dataset {
        match context.context().registry.withdrawal(id, &dataset) {
            Some(withdrawal) => withdrawal.fence(),
            // An earlier fence may have let the dataset be destroyed.
            None if is_gone(&status(&context, id)?, &dataset) => {}
            None => {
                let message = format!("{dataset} is not withdrawn");
                return Err(Error::Conflict(message).into());
            }
        }
    } else {
        release(&context, id)?.fence();
    }
    Ok(HttpResponseUpdatedNoContent())
}

/// Whether a dataset that a config can name is neither offered nor withdrawn,
/// and is not inside one that is. No file can then be open in it.
fn is_gone(disk: &DiskStatus, dataset: &DatasetName) -> bool {
    let withdrawn = disk.withdrawals.iter().map(|status| &status.dataset);
    let mut present = disk.datasets.iter().chain(withdrawn);
    let path = Utf8Path::new(dataset.as_str());
    is_known_kind(dataset)
        && !present.any(|name| path.starts_with(name.as_str()))
}

fn status(context: &Context, id: DiskId) -> Result<DiskStatus> {
    let unknown = || Error::NotFound(format!("disk {id} is unknown"));
    context.context().registry.disk_status(id).ok_or_else(unknown)
}

fn release(context: &Context, id: DiskId) -> Result<Release> {
    status(context, id)?;
    let wanted = || Error::Conflict(format!("disk {id} is not releasing"));
    context.context().registry.release(id).ok_or_else(wanted)
}
