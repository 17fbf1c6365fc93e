//! The HTTP API. Paths are sled-agent's, where it has the same operation.

mod bodies;
mod disks;
mod files;
mod zones;

use std::net::SocketAddr;

use dropshot::{
    ApiDescription, ClientErrorStatusCode, ConfigDropshot, HttpError,
    RequestContext, ServerBuilder,
};
use slog::Logger;

use crate::agent::Agent;
use crate::error::Error;

/// The most that a request's body may hold, in bytes.
const MAX_JSON: usize = 1 << 20;
const MAX_BUNDLE_CHUNK: usize = 64 << 20;
const MAX_ARTIFACT: usize = 2 << 30;

type Context = RequestContext<Agent>;

pub async fn serve(
    log: &Logger,
    agent: Agent,
    address: SocketAddr,
) -> anyhow::Result<()> {
    let mut api = ApiDescription::new();
    disks::register(&mut api)?;
    files::register(&mut api)?;
    zones::register(&mut api)?;
    let config = ConfigDropshot {
        bind_address: address,
        default_request_body_max_bytes: MAX_JSON,
        ..Default::default()
    };
    let server = ServerBuilder::new(api, agent, log.clone()).config(config);
    let server = server.start()?;
    println!("listening on http://{}", server.local_addr());
    server.await.map_err(anyhow::Error::msg)
}

/// The caller is the control plane or an operator, so it is always told the
/// cause.
impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let client = |code| Self::for_client_error(None, code, message.clone());
        let mut http = match error {
            Error::Invalid(_) => client(ClientErrorStatusCode::BAD_REQUEST),
            Error::NotFound(_) => client(ClientErrorStatusCode::NOT_FOUND),
            Error::Conflict(_) => client(ClientErrorStatusCode::CONFLICT),
            Error::Unavailable(_) => Self::for_unavail(None, message.clone()),
            Error::Failed(_) => Self::for_internal_error(message.clone()),
        };
        http.external_message = message;
        http
    }
}
