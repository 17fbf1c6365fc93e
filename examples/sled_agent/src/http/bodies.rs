//! Request and response bodies.

use bytes::Bytes;
use dropshot::{
    Body, ClientErrorStatusCode, HttpError, StreamingBody, UntypedBody,
};
use futures::{Stream, TryStreamExt};
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE,
};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use http_range::{HttpRange, HttpRangeParseError};
use serde::de::DeserializeOwned;

use super::Context;
use crate::consumers::download::{ChooseRange, Download};
use crate::error::{Error, Result};

pub type Streamed = Result<Response<Body>, HttpError>;

/// Unlike Dropshot's `TypedBody`, this takes any content type, so `curl -d`
/// works.
pub fn json<T: DeserializeOwned>(body: &UntypedBody) -> Result<T> {
    crate::json::parse(body.as_bytes()).map_err(Error::Invalid)
}

pub fn upload(body: StreamingBody) -> impl Stream<Item = Result<Bytes>> {
    body.into_stream().map_err(|error| Error::Invalid(error.external_message))
}

/// An error in `chunks` breaks the connection, so the client sees it too.
pub fn stream(
    chunks: impl Stream<Item = Result<Bytes>> + Send + Sync + 'static,
) -> Streamed {
    let body = Body::wrap(StreamBody::new(chunks.map_ok(Frame::data)));
    let response = Response::builder();
    Ok(response.header(CONTENT_TYPE, "application/octet-stream").body(body)?)
}

/// Picks the range that the request asks for. If that range is bad, it picks
/// nothing, and [`file`] then reports the error.
pub fn range(context: &Context) -> impl ChooseRange + use<> {
    let header = context.request.headers().get(RANGE).cloned();
    move |size| match parse_range(header.as_ref(), size) {
        Ok(Some(HttpRange { start, length })) => start..start + length,
        Ok(None) => 0..size,
        Err(_) => 0..0,
    }
}

/// Responds with a download whose bytes were picked by [`range`].
pub fn file(context: &Context, (metadata, body): Download) -> Streamed {
    let (size, sent) = (metadata.len(), body.range());
    let range = parse_range(context.request.headers().get(RANGE), size)?;
    let mut response = stream(body.err_into())?;
    let mut set = |name, value: String| {
        response
            .headers_mut()
            .insert(name, value.parse().expect("it is ASCII"));
    };
    set(ACCEPT_RANGES, "bytes".into());
    set(CONTENT_LENGTH, (sent.end - sent.start).to_string());
    if range.is_some() {
        set(
            CONTENT_RANGE,
            format!("bytes {}-{}/{size}", sent.start, sent.end - 1),
        );
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    Ok(response)
}

fn parse_range(
    header: Option<&HeaderValue>,
    size: u64,
) -> Result<Option<HttpRange>, HttpError> {
    let Some(header) = header else {
        return Ok(None);
    };
    match HttpRange::parse_bytes(header.as_bytes(), size).as_deref() {
        Ok(&[range]) if range.length > 0 => Ok(Some(range)),
        Ok([_]) | Err(HttpRangeParseError::NoOverlap) => {
            let code = ClientErrorStatusCode::RANGE_NOT_SATISFIABLE;
            let message =
                format!("{header:?} is outside the file's {size} bytes");
            Err(HttpError::for_client_error(None, code, message)
                .with_header(CONTENT_RANGE, format!("bytes */{size}"))?)
        }
        _ => {
            let message = format!("{header:?} is not one range of bytes");
            Err(Error::Invalid(message).into())
        }
    }
}
