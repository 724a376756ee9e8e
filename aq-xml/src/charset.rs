//! Character encodings, for reading and for writing.

use std::borrow::Cow;

use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Charset {
    #[default]
    Utf8,
    /// UTF-16 with a byte order mark.
    Utf16,
    Utf16Be,
    Utf16Le,
    Ascii,
    Latin1,
    /// A standard for which `encoding_rs` has only a vendor's superset. The additions are read,
    /// but never written.
    Subset(&'static Encoding),
    Other(&'static Encoding),
}

impl Charset {
    /// The encoding that an XML declaration or `xsl:output` names.
    pub(crate) fn for_label(label: &str) -> Option<Self> {
        if label.eq_ignore_ascii_case("utf-8") {
            return Some(Self::Utf8);
        }
        let label = label.to_ascii_lowercase();
        let names_vendor = ["cp9", "ms", "windows-", "x-gbk", "gbk", "ks_c", "big5-hkscs"]
            .iter()
            .any(|prefix| label.starts_with(prefix));
        let label = match label.as_str() {
            "utf-16" | "utf16" | "unicode" | "ucs-2" | "iso-10646-ucs-2" => {
                return Some(Self::Utf16);
            }
            "us-ascii" | "ascii" | "ansi_x3.4-1968" | "iso646-us" => return Some(Self::Ascii),
            "latin-1" | "iso8859_1" => "latin1",
            "latin-9" | "latin9" => "iso-8859-15",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            "macroman" => "macintosh",
            other => other,
        };
        let encoding = Encoding::for_label_no_replacement(label.as_bytes())?;
        let names_code_page =
            encoding.name().rsplit('-').next().is_some_and(|n| label.ends_with(n));
        Some(match encoding.name() {
            "UTF-8" => Self::Utf8,
            "UTF-16BE" => Self::Utf16Be,
            "UTF-16LE" => Self::Utf16Le,
            "windows-1252" if !names_code_page => Self::Latin1,
            "windows-1254" | "windows-874" if !names_code_page => Self::Subset(encoding),
            "GBK" | "Big5" | "EUC-KR" | "EUC-JP" | "Shift_JIS" | "ISO-2022-JP" if !names_vendor => {
                Self::Subset(encoding)
            }
            _ => Self::Other(encoding),
        })
    }

    pub(crate) fn is_unicode(self) -> bool {
        matches!(self, Self::Utf8 | Self::Utf16 | Self::Utf16Be | Self::Utf16Le)
    }

    /// Decodes `bytes`. The error holds the text before the first invalid sequence.
    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, String> {
        let encoding = match self {
            Self::Ascii if !bytes.is_ascii() => {
                let valid = &bytes[..Encoding::ascii_valid_up_to(bytes)];
                return Err(String::from_utf8_lossy(valid).into_owned());
            }
            Self::Utf8 | Self::Ascii => encoding_rs::UTF_8,
            Self::Latin1 => return Ok(encoding_rs::mem::decode_latin1(bytes)),
            Self::Utf16 | Self::Utf16Be => encoding_rs::UTF_16BE,
            Self::Utf16Le => encoding_rs::UTF_16LE,
            Self::Subset(encoding) | Self::Other(encoding) => encoding,
        };
        if let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(bytes) {
            return Ok(text);
        }
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or(0));
        let _ = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
        Err(text)
    }

    /// Whether `c` survives being written in this encoding and read back.
    pub(crate) fn can_encode(self, c: char) -> bool {
        let encoding = match self {
            _ if c.is_ascii() => return true,
            Self::Utf8 | Self::Utf16 | Self::Utf16Be | Self::Utf16Le => return true,
            Self::Ascii => return false,
            Self::Latin1 => return c <= '\u{FF}',
            Self::Subset(encoding) | Self::Other(encoding) => encoding,
        };
        let mut buffer = [0; 4];
        let text = &*c.encode_utf8(&mut buffer);
        let (bytes, _, unmappable) = encoding.encode(text);
        let outside_subset =
            matches!(self, Self::Subset(_)) && is_vendor_addition(encoding, c, &bytes);
        !unmappable && !outside_subset && encoding.decode_without_bom_handling(&bytes).0 == text
    }

    /// Encodes text whose characters have all passed [`Self::can_encode`].
    pub(crate) fn encode(self, text: String) -> Vec<u8> {
        match self {
            Self::Utf8 | Self::Ascii => text.into_bytes(),
            Self::Utf16 => {
                [0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
            }
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Latin1 => encoding_rs::mem::encode_latin1_lossy(&text).into_owned(),
            Self::Subset(encoding) | Self::Other(encoding) => encoding.encode(&text).0.into_owned(),
        }
    }
}

/// Whether `c`, written as `bytes`, is missing from the standard that `encoding` extends.
fn is_vendor_addition(encoding: &'static Encoding, c: char, bytes: &[u8]) -> bool {
    let is_private_use = ('\u{E000}'..='\u{F8FF}').contains(&c);
    let code = match *bytes {
        [byte] => return (0x80..=0x9F).contains(&byte),
        [lead, trail] => u16::from_be_bytes([lead, trail]),
        // ISO-2022-JP has the codes of EUC-JP without their high bits, between two escapes.
        [0x1B, b'$', b'B', lead, trail, ..] => u16::from_be_bytes([lead, trail]) | 0x8080,
        _ => return false,
    };
    let is_euc = code.to_be_bytes().iter().all(|byte| *byte >= 0xA1);
    is_private_use
        || match encoding.name() {
            "GBK" => {
                !is_euc
                    || matches!(code, 0xA2A1..=0xA2AA | 0xA2E3 | 0xA6D9..=0xA6FE | 0xA8BB..=0xA8C0 | 0xF800..)
            }
            "EUC-KR" => !is_euc,
            "Big5" => matches!(code, ..0xA140 | 0xA3C0..=0xA3FE | 0xC6A1..=0xC8FE | 0xF9D6..),
            "Shift_JIS" => matches!(code, 0x8700..=0x87FF | 0xED00..),
            _ => matches!(code, 0xAD00..=0xADFF | 0xF500..),
        }
}
