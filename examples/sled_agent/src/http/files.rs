//! Endpoints for support bundles and artifacts.

use disk_lease::{DatasetName, PoolName};
use dropshot::{
    ApiDescription, ApiDescriptionRegisterError, HttpError,
    HttpResponseDeleted, HttpResponseOk, HttpResponseUpdatedNoContent, Path,
    Query, StreamingBody, endpoint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::bodies::{self, Streamed};
use super::{Context, MAX_ARTIFACT, MAX_BUNDLE_CHUNK};
use crate::agent::Agent;
use crate::consumers::BundleId;
use crate::error::{Error, Result};

pub fn register(
    api: &mut ApiDescription<Agent>,
) -> Result<(), ApiDescriptionRegisterError> {
    api.register(bundle_start)?;
    api.register(bundle_transfer)?;
    api.register(bundle_finalize)?;
    api.register(bundle_download)?;
    api.register(bundle_download_file)?;
    api.register(bundle_delete)?;
    api.register(artifact_put)?;
    api.register(artifact_get)
}

#[derive(Deserialize, JsonSchema)]
struct BundlePath {
    pool: Uuid,
    dataset: Uuid,
    id: Uuid,
}

#[derive(Deserialize, JsonSchema)]
struct MemberPath {
    #[serde(flatten)]
    bundle: BundlePath,
    file: String,
}

#[derive(Deserialize, JsonSchema)]
struct Offset {
    offset: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Hash {
    hash: String,
}

#[derive(Serialize, JsonSchema)]
struct ArtifactStored {
    successful_writes: usize,
}

impl BundlePath {
    /// Checks that the config has this debug dataset on this pool.
    fn check(self, context: &Context) -> Result<BundleId> {
        let (pool, dataset) = (PoolName::External(self.pool), self.dataset);
        let config = context.context().reconciler.config();
        let placed = config.and_then(|config| config.dataset(dataset));
        if placed != Some((pool, DatasetName::DEBUG)) {
            let message = format!("{pool} has no debug dataset {dataset}");
            return Err(Error::NotFound(message));
        }
        Ok(BundleId { pool, id: self.id })
    }
}

#[endpoint { method = POST, path = "/support-bundles/{pool}/{dataset}/{id}" }]
async fn bundle_start(
    context: Context,
    path: Path<BundlePath>,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let bundle = path.into_inner().check(&context)?;
    context.context().support_bundles.start(bundle).await?;
    Ok(HttpResponseUpdatedNoContent())
}

#[endpoint {
    method = PUT,
    path = "/support-bundles/{pool}/{dataset}/{id}/transfer",
    request_body_max_bytes = MAX_BUNDLE_CHUNK,
}]
async fn bundle_transfer(
    context: Context,
    path: Path<BundlePath>,
    query: Query<Offset>,
    body: StreamingBody,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let bundle = path.into_inner().check(&context)?;
    let (offset, body) = (query.into_inner().offset, bodies::upload(body));
    context.context().support_bundles.transfer(bundle, offset, body).await?;
    Ok(HttpResponseUpdatedNoContent())
}

#[endpoint {
    method = POST,
    path = "/support-bundles/{pool}/{dataset}/{id}/finalize",
}]
async fn bundle_finalize(
    context: Context,
    path: Path<BundlePath>,
    query: Query<Hash>,
) -> Result<HttpResponseUpdatedNoContent, HttpError> {
    let bundle = path.into_inner().check(&context)?;
    let hash = query.into_inner().hash;
    context.context().support_bundles.finalize(bundle, &hash).await?;
    Ok(HttpResponseUpdatedNoContent())
}

#[endpoint {
    method = GET,
    path = "/support-bundles/{pool}/{dataset}/{id}/download",
}]
async fn bundle_download(context: Context, path: Path<BundlePath>) -> Streamed {
    let bundle = path.into_inner().check(&context)?;
    let (bundles, range) =
        (&context.context().support_bundles, bodies::range(&context));
    bodies::file(&context, bundles.download(bundle, range).await?)
}

#[endpoint {
    method = GET,
    path = "/support-bundles/{pool}/{dataset}/{id}/download/{file}",
}]
async fn bundle_download_file(
    context: Context,
    path: Path<MemberPath>,
) -> Streamed {
    let MemberPath { bundle, file } = path.into_inner();
    let bundle = bundle.check(&context)?;
    bodies::stream(
        context.context().support_bundles.member(bundle, file).await?,
    )
}

#[endpoint { method = DELETE, path = "/support-bundles/{pool}/{dataset}/{id}" }]
async fn bundle_delete(
    context: Context,
    path: Path<BundlePath>,
) -> Result<HttpResponseDeleted, HttpError> {
    let bundle = path.into_inner().check(&context)?;
    context.context().support_bundles.delete(bundle).await?;
    Ok(HttpResponseDeleted())
}

#[endpoint {
    method = PUT,
    path = "/artifacts/{hash}",
    request_body_max_bytes = MAX_ARTIFACT,
}]
async fn artifact_put(
    context: Context,
    path: Path<Hash>,
    body: StreamingBody,
) -> Result<HttpResponseOk<ArtifactStored>, HttpError> {
    let (hash, body) = (path.into_inner().hash, bodies::upload(body));
    let successful_writes =
        context.context().artifacts.put(&hash, body).await?;
    Ok(HttpResponseOk(ArtifactStored { successful_writes }))
}

#[endpoint { method = GET, path = "/artifacts/{hash}" }]
async fn artifact_get(context: Context, path: Path<Hash>) -> Streamed {
    let (hash, range) = (path.into_inner().hash, bodies::range(&context));
    let download = context.context().artifacts.download(&hash, range).await?;
    bodies::file(&context, download)
}
