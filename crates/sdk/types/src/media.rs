/// An image, a sound, a video or a file in a [`Prompt`](crate::Prompt).
///
/// ```
/// # use warmlane_types::*;
/// # let media = vec![MediaItem::new(7, 224, Modality::Image), MediaItem::new(9, 224, Modality::Audio)];
/// # let prompt = Prompt::default().with_media(media);
/// // A prompt with an image and a sound.
/// let images = prompt.media().iter().filter(|item| item.modality == Modality::Image);
/// assert_eq!(images.map(|item| item.tokens).sum::<u32>(), 224);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MediaItem {
    /// A hash of its URL or data, and of the settings that change its tokens. It is the same
    /// wherever the item stands.
    pub hash: u128,
    /// Its size, which is at least 1. It is an estimate of 224 unless the request says.
    pub tokens: u32,
    /// What it is.
    pub modality: Modality,
}

impl MediaItem {
    #[doc(hidden)]
    pub fn new(hash: u128, tokens: u32, modality: Modality) -> Self {
        Self { hash, tokens: tokens.max(1), modality }
    }
}

/// The kind of a [`MediaItem`].
///
/// ```
/// # use warmlane_types::Modality;
/// assert_eq!(Modality::Audio.as_str(), "audio");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Modality {
    /// An image.
    Image,
    /// A sound.
    Audio,
    /// A video.
    Video,
    /// A file, or encoded data of an unknown kind.
    Other,
}

impl Modality {
    /// Its name, as in a metric's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
            Self::Video => "video",
            Self::Other => "other",
        }
    }
}
