//! The fields of a multipart form, as the audio and image APIs take them.

use memchr::memmem;
use warmlane_types::InferenceRequest;

use super::claims;
use super::scan::Places;
use crate::ModelPlace;

/// Fills in `request` from the form in `body`. What is not a whole part is skipped.
pub(super) fn read(request: &mut InferenceRequest, body: &[u8]) -> Places {
    let mut places = Places::default();
    let content_type = request.headers.get("content-type").unwrap_or_default();
    let Some(boundary) = parameter(content_type.as_bytes(), "boundary") else { return places };
    let delimiter = [b"\r\n--", boundary].concat();
    // Only the first delimiter may come without a line break before it.
    let first = body.starts_with(&delimiter[2..]).then_some(0);
    let mut starts = first.into_iter().chain(memmem::find_iter(body, &delimiter).map(|at| at + 2));
    let Some(mut start) = starts.next() else { return places };
    for next in starts {
        let part = std::mem::replace(&mut start, next)..next;
        let Some((name, value)) = field(&body[part.start..next - 2]) else { continue };
        match name {
            b"model" => {
                request.model = String::from_utf8_lossy(value).into_owned();
                places.model = Some(ModelPlace::Form(next - 2 - value.len()..next - 2));
            }
            b"stream" => request.is_streaming = value.eq_ignore_ascii_case(b"true"),
            _ if claims::is_claim(name) => claims::note(&mut places.claims, part),
            _ => {}
        }
    }
    places
}

/// The name and the value of `part`, which starts with its delimiter, unless it is a file.
fn field(part: &[u8]) -> Option<(&[u8], &[u8])> {
    const HEADER: &[u8] = b"content-disposition:";
    let end = memmem::find(part, b"\r\n\r\n")?;
    let disposition = part[..end].split(|&byte| byte == b'\n').find_map(|line| {
        line.split_at_checked(HEADER.len()).filter(|(name, _)| name.eq_ignore_ascii_case(HEADER))
    })?;
    let name = parameter(disposition.1, "name")?;
    parameter(disposition.1, "filename").is_none().then_some((name, &part[end + 4..]))
}

/// The parameter `name` of a header's `value`, without its quotes.
fn parameter<'a>(value: &'a [u8], name: &str) -> Option<&'a [u8]> {
    value.split(|&byte| byte == b';').skip(1).find_map(|pair| {
        let (key, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        key.trim_ascii().eq_ignore_ascii_case(name.as_bytes()).then(|| {
            match value[1..].trim_ascii() {
                [b'"', inside @ .., b'"'] => inside,
                bare => bare,
            }
        })
    })
}
