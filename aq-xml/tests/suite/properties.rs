//! Seeded properties: trees survive being written and read, and patterns agree with paths.

use aq_xml::{Document, Node, NodeKind, Stylesheet, XPath};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{root, run, stylesheet};

/// A tree as the test knows it, independently of the parser.
#[derive(Clone, Debug, PartialEq)]
enum Model {
    Element { name: Name, attributes: Vec<(Name, String)>, children: Vec<Model> },
    Text(String),
    Comment(String),
    Instruction(String),
}

/// A namespace and a local name.
type Name = (String, String);

fn name() -> impl Strategy<Value = Name> {
    (select(&["", "", "urn:1", "urn:2&é"][..]), select(&["a", "b", "c-d"][..]))
        .prop_map(|(uri, local)| (uri.to_owned(), local.to_owned()))
}

fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "a", " ", "\n", "\r", "\t", "<", "&", "]]", ">", "\"", "'", "é", "\u{85}", "東", "😀",
        "\u{FEFF}",
    ];
    vec(select(pieces.to_vec()), 1..6).prop_map(|pieces| pieces.concat())
}

fn element() -> impl Strategy<Value = Model> {
    let leaf = prop_oneof![
        3 => text().prop_map(Model::Text),
        1 => "[a<&> ]{0,4}".prop_map(Model::Comment),
        1 => "([a<&>][a ]{0,3})?".prop_map(Model::Instruction),
    ];
    let around = |child: BoxedStrategy<Model>| {
        (name(), btree_map(name(), text(), 0..3), vec(child, 0..5)).prop_map(
            |(name, attributes, mut children)| {
                children.dedup_by(|a, b| matches!((a, b), (Model::Text(_), Model::Text(_))));
                Model::Element { name, attributes: attributes.into_iter().collect(), children }
            },
        )
    };
    around(leaf.prop_recursive(4, 40, 5, around).boxed())
}

/// Writes a model with character references for all but letters, and with prefixes that keep
/// changing their meaning.
fn write(model: &Model, depth: usize) -> String {
    let escape = |text: &str| -> String {
        let one =
            |c: char| if c.is_alphabetic() { c.into() } else { format!("&#{};", u32::from(c)) };
        text.chars().map(one).collect()
    };
    let Model::Element { name: (uri, local), attributes, children } = model else {
        return match model {
            Model::Comment(text) => format!("<!--{text}-->"),
            Model::Instruction(data) => format!("<?t {data}?>"),
            Model::Text(text) if text.len() % 2 == 0 && !text.contains(['\r', ']']) => {
                format!("<![CDATA[{text}]]>")
            }
            Model::Text(text) => escape(text),
            Model::Element { .. } => unreachable!(),
        };
    };
    let (tag, declaration) = match uri.is_empty() || depth.is_multiple_of(2) {
        true => (local.clone(), "xmlns"),
        false => (format!("p0:{local}"), "xmlns:p0"),
    };
    let mut out = format!("<{tag} {declaration}='{}'", escape(uri));
    for (index, ((uri, local), value)) in attributes.iter().enumerate() {
        let prefix = format!("p{}", 1 + (index + depth) % 3);
        out += &match uri.as_str() {
            "" => format!(" {local}='{}'", escape(value)),
            _ => format!(" {prefix}:{local}='{}' xmlns:{prefix}='{}'", escape(value), escape(uri)),
        };
    }
    let content: String = children.iter().map(|child| write(child, depth + 1)).collect();
    format!("{out}>{content}</{tag}>")
}

fn read(node: Node<'_>) -> Model {
    let name =
        |node: Node<'_>| (node.namespace_uri().unwrap_or("").into(), node.local_name().into());
    let value = |node: Node<'_>| node.string_value().into_owned();
    match node.kind() {
        NodeKind::Text => Model::Text(value(node)),
        NodeKind::Comment => Model::Comment(value(node)),
        NodeKind::ProcessingInstruction => Model::Instruction(value(node)),
        _ => Model::Element {
            name: name(node),
            attributes: node.attributes().map(|it| (name(it), value(it))).collect(),
            children: node.children().map(read).collect(),
        },
    }
}

/// Four ways to copy a document.
const COPIERS: [&str; 4] = [
    "<x:template match='/'><x:copy-of select='.'/></x:template>",
    "<x:template match='@*|node()'><x:copy><x:apply-templates select='@*|node()'/></x:copy></x:template>",
    "<x:template match='/'><x:variable name='v'><x:copy-of select='.'/></x:variable>\
     <x:copy-of select='exsl:node-set($v)/*'/></x:template>",
    "<x:template match='node()'><x:copy/></x:template><x:template match='*'>\
     <x:element name='q:{local-name()}' namespace='{namespace-uri()}'><x:for-each select='@*'>\
     <x:attribute name='q:{local-name()}' namespace='{namespace-uri()}'><x:value-of select='.'/>\
     </x:attribute></x:for-each><x:apply-templates/></x:element></x:template>",
];

fn pattern() -> impl Strategy<Value = String> {
    let step = (
        select(&["/", "//"][..]),
        select(&["a", "b", "*", "node()", "text()"][..]),
        select(&["", "", "[1]", "[last()]", "[@a]", "[*][2]", "[position() > 1][*]"][..]),
    );
    vec(step, 1..4).prop_map(|steps| steps.into_iter().flat_map(<[_; 3]>::from).collect())
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_tree_survives_parsing_and_serialising(model in element()) {
        let document = Document::parse(write(&model, 0))?;
        prop_assert_eq!(&read(document.root_element()), &model);
        let written = document.root().to_xml();
        let again = Document::parse(&written)?;
        prop_assert_eq!(&read(again.root_element()), &model);
        prop_assert_eq!(again.root().to_xml(), written);
    }

    #[test]
    fn a_tree_survives_a_copy_in_any_encoding(
        model in element(),
        copier in select(&COPIERS[..]),
        encoding in select(&["UTF-8", "UTF-16", "UTF-16BE", "US-ASCII", "ISO-8859-1", "EUC-JP", "ISO-2022-JP"][..]),
    ) {
        let output = format!("<x:output encoding='{encoding}' cdata-section-elements='a'/>");
        let stylesheet = Stylesheet::compile(stylesheet(&(output + copier)))?;
        let bytes = stylesheet.transform(&Document::parse(write(&model, 0))?)?.into_bytes();
        prop_assert_eq!(read(Document::parse(bytes)?.root_element()), model);
    }

    #[test]
    fn a_pattern_matches_what_it_selects(model in element(), pattern in pattern()) {
        let (source, id) = (write(&model, 0), "<x:value-of select='generate-id()'/>");
        let rules = format!(
            "<x:template match='{pattern}'>{id}</x:template><x:template match='node()' priority='-1'/>"
        );
        let matched = run(&(rules + &root("<x:apply-templates select='//node()'/>")), &source);
        let selected = run(&root(&format!("<x:for-each select='{pattern}'>{id}</x:for-each>")), &source);
        prop_assert_eq!(matched, selected);
    }

    #[test]
    fn a_number_survives_being_a_string(number in proptest::num::f64::NORMAL, cents in 0..10_000_000_i32) {
        let document = Document::parse("<a/>")?;
        let xpath = XPath::builder().variable("n").compile("number(string($n))")?;
        for number in [number, f64::from(cents) / 100.0] {
            let value = xpath.evaluate_with(document.root(), &[("n", number.into())])?;
            prop_assert_eq!(value.to_number(), number);
        }
    }
}
