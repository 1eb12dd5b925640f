use std::fmt;

use bytes::Bytes;

use crate::MediaItem;

/// How many bytes of a [`Prompt`] count as one token. A token id takes exactly this many.
///
/// ```
/// # use warmlane_types::*;
/// # let prompt = Prompt::new(vec![b'x'; 1024].into(), vec![1024], true);
/// // A prompt of 1 KiB.
/// assert_eq!(prompt.tokens(), (1024 / BYTES_PER_TOKEN) as u64);
/// ```
pub const BYTES_PER_TOKEN: usize = 4;

/// What the engine will prefill, in a canonical form that does not depend on JSON spelling.
///
/// Each sequence is decoded text, with bytes that UTF-8 never uses marking roles, tools and media.
/// Most requests have one sequence; a batch of completions or embeddings has several.
///
/// ```
/// # use warmlane_types::*;
/// # let prompt = Prompt::new("Once upon a time".into(), vec![16], true);
/// // The prompt of a request to complete "Once upon a time".
/// assert_eq!(prompt.tokens(), 4);
/// assert!(prompt.sequences().all(|sequence| sequence.starts_with(b"Once")));
/// assert!(prompt.is_continuable());
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Prompt {
    text: Bytes,
    ends: Vec<usize>,
    tokens: u64,
    continuable: bool,
    kind: PromptKind,
    media: Vec<MediaItem>,
}

/// What the sequences of a [`Prompt`] contain.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PromptKind {
    /// Text alone.
    #[default]
    Text,
    /// Text, and images, sound, video or files.
    Media,
    /// Token ids alone, each as 4 little-endian bytes.
    TokenIds,
}

impl Prompt {
    /// A prompt whose sequences are concatenated in `text`. `ends` has the end offset of each.
    ///
    /// `continuable` says that a later prompt may go on with the text generated for this one.
    #[doc(hidden)]
    pub fn new(text: Bytes, ends: Vec<usize>, continuable: bool) -> Self {
        let tokens = text.len().div_ceil(BYTES_PER_TOKEN) as u64;
        Self { text, ends, tokens, continuable, kind: PromptKind::Text, media: Vec::new() }
    }

    /// Sets what the sequences contain.
    #[doc(hidden)]
    #[must_use]
    pub fn with_kind(self, kind: PromptKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets [`Prompt::media`].
    #[doc(hidden)]
    #[must_use]
    pub fn with_media(self, media: Vec<MediaItem>) -> Self {
        Self { media, ..self }
    }

    /// A prompt that could not be parsed, sized by its body so that it still counts as load. The
    /// size is capped, since a large body is most likely audio or images, with few tokens for its
    /// bytes.
    #[doc(hidden)]
    pub fn unreadable(body_bytes: usize) -> Self {
        const MAX_TOKENS: usize = 4096;
        Self { tokens: (body_bytes / BYTES_PER_TOKEN).min(MAX_TOKENS) as u64, ..Self::default() }
    }

    /// The sequences. There are none once the request has been dispatched.
    pub fn sequences(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ends.iter().enumerate().map(|(index, &end)| {
            let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
            self.text.get(start..end).unwrap_or_default()
        })
    }

    /// The estimated tokens of all sequences together.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Whether generated text can extend a sequence. It cannot extend token ids.
    pub fn is_continuable(&self) -> bool {
        self.continuable
    }

    /// Whether it has images, sound, video or files.
    pub fn has_media(&self) -> bool {
        self.kind == PromptKind::Media
    }

    /// Its first 1,024 media, with any repeats. They include those that vLLM's generate API lists
    /// beside the token ids. There are none once the request has been dispatched.
    pub fn media(&self) -> &[MediaItem] {
        &self.media
    }

    /// Whether the client sent token ids, which the sequences hold as 4 little-endian bytes each.
    pub fn is_token_ids(&self) -> bool {
        self.kind == PromptKind::TokenIds
    }

    /// Frees the text and keeps the size.
    #[doc(hidden)]
    pub fn release_text(&mut self) {
        self.text = Bytes::new();
        self.ends = Vec::new();
        self.media = Vec::new();
    }
}

/// Shows the size only: prompts never reach logs.
impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompt").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
