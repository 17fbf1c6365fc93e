//! Reading JSON that a person may have edited.

use serde::de::DeserializeOwned;

/// Parses UTF-8 JSON, with or without a byte-order mark. An error names the
/// field, line and column.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes)
        .map_err(|error| format!("the JSON is not UTF-8: {error}"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut json = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| format!("bad JSON: {error}"))?;
    json.end().map_err(|error| format!("bad JSON: {error}"))?;
    Ok(value)
}
