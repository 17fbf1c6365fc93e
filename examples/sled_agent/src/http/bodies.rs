//! Request and response bodies.

use bytes::Bytes;
use disk_lease::{FileAccess, OwnedFile};
use dropshot::{
    Body, ClientErrorStatusCode, HttpError, StreamingBody, UntypedBody,
};
use futures::{Stream, TryStreamExt};
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE,
};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use http_range::{HttpRange, HttpRangeParseError};
use serde::de::DeserializeOwned;

use super::Context;
use crate::error::{Error, Result};

pub type Download = Result<Response<Body>, HttpError>;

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
) -> Download {
    let body = Body::wrap(StreamBody::new(chunks.map_ok(Frame::data)));
    let response = Response::builder();
    Ok(response.header(CONTENT_TYPE, "application/octet-stream").body(body)?)
}

/// Streams the file, or the range of it that the request asks for. The body
/// owns the file, and so holds its disk until the client finishes, leaves or is
/// fenced.
pub async fn file(
    context: &Context,
    file: OwnedFile<impl FileAccess>,
) -> Download {
    let size = file.metadata().await.map_err(Error::from)?.len();
    let range = requested_range(context, size)?;
    let HttpRange { start, length } =
        range.unwrap_or(HttpRange { start: 0, length: size });
    let mut response =
        stream(file.into_stream(start..start + length).err_into())?;
    let mut set = |name, value: String| {
        response
            .headers_mut()
            .insert(name, value.parse().expect("it is ASCII"));
    };
    set(ACCEPT_RANGES, "bytes".into());
    set(CONTENT_LENGTH, length.to_string());
    if range.is_some() {
        set(
            CONTENT_RANGE,
            format!("bytes {start}-{}/{size}", start + length - 1),
        );
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    Ok(response)
}

fn requested_range(
    context: &Context,
    size: u64,
) -> Result<Option<HttpRange>, HttpError> {
    let Some(header) = context.request.headers().get(RANGE) else {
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
