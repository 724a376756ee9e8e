//! Compact references into a shared text buffer.

/// Converts a size that the callers keep below 4 GiB.
#[inline]
pub(crate) fn narrow(size: usize) -> u32 {
    u32::try_from(size).unwrap_or(u32::MAX)
}

/// A range of bytes in some buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Span {
    #[inline]
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: narrow(start), end: narrow(end) }
    }

    /// Appends `text` to `buffer` and returns its place there.
    #[inline]
    pub(crate) fn append(buffer: &mut String, text: &str) -> Self {
        let start = buffer.len();
        buffer.push_str(text);
        Self::new(start, buffer.len())
    }

    #[inline]
    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(crate) fn of(self, buffer: &str) -> &str {
        &buffer[self.range()]
    }

    /// Whether this span of `buffer` holds `text`.
    #[inline]
    pub(crate) fn holds(self, buffer: &str, text: &str) -> bool {
        buffer.as_bytes().get(self.range()) == Some(text.as_bytes())
    }
}
