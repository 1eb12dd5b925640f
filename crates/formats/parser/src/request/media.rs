//! The kinds and sizes of a prompt's media.

use std::collections::BTreeMap;

use warmlane_types::{MediaItem, Modality};
use xxhash_rust::xxh3::xxh3_128;

use crate::json::{Reader, Result};

/// The size that an image, a sound or a file counts for in a prompt: about a 640x360 image.
pub(super) const MEDIA_TOKENS: u32 = 224;

/// How many media of one prompt are noted.
pub(super) const MAX_MEDIA: usize = 1024;

/// The modality of a key or a type, such as `image_url`.
pub(super) fn modality(name: &[u8]) -> Modality {
    match name.strip_prefix(b"input_").unwrap_or(name).get(..5) {
        Some(b"image") => Modality::Image,
        Some(b"audio") => Modality::Audio,
        Some(b"video") => Modality::Video,
        _ => Modality::Other,
    }
}

/// The media that vLLM's generate API lists by modality, in `mm_hashes` and `mm_placeholders`.
pub(super) fn listed(hashes: &[u8], placeholders: Option<&[u8]>) -> Result<Vec<MediaItem>> {
    let mut lengths = BTreeMap::new();
    each_listed(placeholders.unwrap_or(b"{}"), |reader, modality, position| {
        reader.object(|reader, key| {
            let length = reader.count()?.and_then(|length| u32::try_from(length).ok());
            lengths.extend(
                length.filter(|_| key == b"length").map(|it| ((modality.as_str(), position), it)),
            );
            Ok(())
        })
    })?;
    let mut media = Vec::new();
    each_listed(hashes, |reader, modality, position| {
        let hash = reader.word()?;
        if !hash.is_empty() {
            let tokens =
                lengths.get(&(modality.as_str(), position)).copied().unwrap_or(MEDIA_TOKENS);
            media.push(MediaItem::new(xxh3_128(&hash), tokens, modality));
        }
        Ok(())
    })?;
    Ok(media)
}

/// Has `read` consume the first elements of an object of lists, each with its list's modality and its
/// position there.
fn each_listed(
    json: &[u8],
    mut read: impl FnMut(&mut Reader<'_>, Modality, usize) -> Result<()>,
) -> Result<()> {
    let mut count = 0;
    Reader::new(json).object(|reader, name| {
        let start = count;
        reader.array(|reader| {
            count += 1;
            if count > MAX_MEDIA {
                reader.skip()
            } else {
                read(reader, modality(name), count - start)
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use warmlane_types::{Api, InferenceRequest};

    use super::*;

    fn media(api: Api, body: &str) -> Vec<MediaItem> {
        let mut request = InferenceRequest::default();
        (request.api, request.body) = (api, body.to_owned().into());
        crate::read_request(&mut request).unwrap();
        request.prompt.media().to_vec()
    }

    fn chat(parts: &str) -> Vec<MediaItem> {
        media(Api::Chat, &format!(r#"{{"messages":[{{"role":"user","content":[{parts}]}}]}}"#))
    }

    fn item(source: &str, tokens: u32, modality: Modality) -> MediaItem {
        MediaItem::new(xxh3_128(source.as_bytes()), tokens, modality)
    }

    #[test]
    fn a_conversation_lists_its_media_in_order() {
        assert_eq!(chat(r#"{"type":"text","text":"Hi"}"#), []);
        let parts = r#"{"image_url":{"url":"\u0061"}}, {"text":"and"}, {"input_audio":{"data":"b"}},
            {"video_url":"c"}, {"file":{"file_id":"d"}}, {"type":"image","source":{"data":"a"}}"#;
        let expected = [
            item("a", 224, Modality::Image),
            item("b", 224, Modality::Audio),
            item("c", 224, Modality::Video),
            item("d", 224, Modality::Other),
            item("a", 224, Modality::Image),
        ];
        assert_eq!(chat(parts), expected);
    }

    #[test]
    fn the_generate_api_gives_real_sizes() {
        let body = r#"{"token_ids":[1],"features":{
            "mm_placeholders":{"image":[{"offset":3,"length":900},{"length":0}],"video":7},
            "mm_hashes":{"audio":["c"],"image":["a","b","",4],"video":null}}}"#;
        let expected = [
            item("c", 224, Modality::Audio),
            item("a", 900, Modality::Image),
            item("b", 1, Modality::Image),
        ];
        assert_eq!(media(Api::VllmGenerate, body), expected);
    }

    #[test]
    fn the_list_has_a_limit() {
        assert_eq!(chat(&vec![r#"{"image_url":"a"}"#; 1100].join(",")).len(), 1024);
        let hashes = vec![r#""a""#; 1100].join(",");
        let body =
            format!(r#"{{"token_ids":[1],"features":{{"mm_hashes":{{"image":[{hashes}]}}}}}}"#);
        assert_eq!(media(Api::VllmGenerate, &body).len(), 1024);
    }
}
