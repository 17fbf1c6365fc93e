//! Endpoints for zones and their logs.

use std::collections::BTreeSet;

use dropshot::{
    ApiDescription, ApiDescriptionRegisterError, HttpError,
    HttpResponseDeleted, HttpResponseOk, HttpResponseUpdatedNoContent, Path,
    UntypedBody, endpoint,
};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::Context;
use super::bodies::{self, Streamed};
use crate::agent::Agent;

pub fn register(
    api: &mut ApiDescription<Agent>,
) -> Result<(), ApiDescriptionRegisterError> {
    api.register(vmm_put)?;
    api.register(vmm_delete)?;
    api.register(probes_put)?;
    api.register(zone_bundle_get)?;
    api.register(logs_list)?;
    api.register(logs_download)
}

#[derive(Deserialize, JsonSchema)]
struct Id {
    id: Uuid,
}

#[derive(Deserialize, JsonSchema)]
struct ZonePath {
    zone: String,
}

#[derive(Deserialize)]
struct ProbeSet {
    probes: Vec<Id>,
}

#[endpoint { method = PUT, path = "/vmms/{id}" }]
async fn vmm_put(
    context: Context,
    path: Path<Id>,
    body: UntypedBody,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let (id, spec) = (path.into_inner().id, bodies::json(&body)?);
    context.context().instances.start(id, spec).await?;
    Ok(HttpResponseUpdatedNoContent())
}

#[endpoint { method = DELETE, path = "/vmms/{id}" }]
async fn vmm_delete(
    context: Context,
    path: Path<Id>,
) -> Result<HttpResponseDeleted, HttpError> {
    context.context().instances.stop(path.into_inner().id);
    Ok(HttpResponseDeleted())
}

#[endpoint { method = PUT, path = "/probes" }]
async fn probes_put(
    context: Context,
    body: UntypedBody,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let ProbeSet { probes } = bodies::json(&body)?;
    let ids: Vec<_> = probes.iter().map(|probe| probe.id).collect();
    context.context().probes.set(&ids).await?;
    Ok(HttpResponseUpdatedNoContent())
}

#[endpoint { method = GET, path = "/zones/bundles/{zone}" }]
async fn zone_bundle_get(context: Context, path: Path<ZonePath>) -> Streamed {
    let (zone, range) = (path.into_inner().zone, bodies::range(&context));
    let download =
        context.context().zone_bundler.download(&zone, range).await?;
    bodies::file(&context, download)
}

#[endpoint { method = GET, path = "/support/logs/zones" }]
async fn logs_list(
    context: Context,
) -> Result<HttpResponseOk<BTreeSet<String>>, HttpError> {
    Ok(HttpResponseOk(context.context().oxlog.zones().await?))
}

#[endpoint { method = GET, path = "/support/logs/download/{zone}" }]
async fn logs_download(context: Context, path: Path<ZonePath>) -> Streamed {
    let (zone, range) = (path.into_inner().zone, bodies::range(&context));
    let storage = &context.context().temporary_storage;
    bodies::file(&context, storage.zip_logs(zone, range).await?)
}
