//! What the HTML output method must know of HTML 4.

fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

/// How an element is written.
#[derive(Clone, Copy, Default)]
pub(super) struct Element {
    /// It has no end tag.
    pub(super) is_void: bool,
    /// Its text is not escaped.
    pub(super) is_script: bool,
    /// White space in it is shown.
    pub(super) is_preformatted: bool,
    /// White space next to its tags is not shown.
    pub(super) is_block: bool,
    pub(super) is_head: bool,
}

impl Element {
    pub(super) fn named(name: &str) -> Self {
        let mut buffer = [0; 10];
        let Some(lower) = buffer.get_mut(..name.len()) else { return Self::default() };
        lower.copy_from_slice(name.as_bytes());
        lower.make_ascii_lowercase();
        let (inline, block) = (Self::default(), Self { is_block: true, ..Self::default() });
        match str::from_utf8(lower).unwrap_or("") {
            "area" | "basefont" | "br" | "img" | "input" | "param" => {
                Self { is_void: true, ..inline }
            }
            "base" | "col" | "frame" | "hr" | "isindex" | "link" | "meta" => {
                Self { is_void: true, ..block }
            }
            "script" | "style" => Self { is_script: true, is_preformatted: true, ..inline },
            "textarea" => Self { is_preformatted: true, ..inline },
            "pre" => Self { is_preformatted: true, ..block },
            "head" => Self { is_head: true, ..block },
            "address" | "blockquote" | "body" | "caption" | "center" | "colgroup" | "dd"
            | "dir" | "div" | "dl" | "dt" | "fieldset" | "form" | "frameset" | "h1" | "h2"
            | "h3" | "h4" | "h5" | "h6" | "html" | "legend" | "li" | "menu" | "noframes" | "ol"
            | "optgroup" | "option" | "p" | "table" | "tbody" | "td" | "tfoot" | "th" | "thead"
            | "title" | "tr" | "ul" => block,
            _ => inline,
        }
    }
}

/// Whether the attribute is written as its name alone.
pub(super) fn is_minimised(name: &str, value: &str) -> bool {
    const BOOLEAN: &str = "checked compact declare defer disabled ismap multiple nohref noresize \
                           noshade nowrap readonly selected";
    name.eq_ignore_ascii_case(value) && is_among(name, BOOLEAN)
}

pub(super) fn holds_uri(name: &str) -> bool {
    is_among(
        name,
        "action archive background cite classid codebase data href longdesc profile src usemap",
    )
}
