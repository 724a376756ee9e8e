//! Literal result elements.

use super::{Compiler, Element};
use crate::chars;
use crate::error::{Result, error};
use crate::tree::{Node, XML_NAMESPACE};
use crate::xslt::XSLT_NAMESPACE;
use crate::xslt::program::{self, LiteralElement, LiteralName, locate};

/// What `xsl:namespace-alias` puts in the place of a namespace.
pub(super) struct Alias {
    pub(super) uri: String,
    /// XSLT 2.0 replaces the prefix too.
    pub(super) prefix: Option<String>,
}

impl Compiler {
    pub(super) fn literal_element(&mut self, element: &Element<'_>) -> Result<LiteralElement> {
        element.refuse_later_attributes(XSLT_NAMESPACE)?;
        let parent = element.node.parent().filter(|it| it.is_element());
        if parent.is_none_or(|it| it.attribute("match") == Some("/")) {
            self.program.output.check_first_element(element.node.qname())?;
        }
        let mut attributes = Vec::new();
        for attribute in element.node.attributes() {
            if attribute.namespace_uri() != Some(XSLT_NAMESPACE) {
                attributes
                    .push((self.result_name(attribute), self.template_value(element, attribute)?));
            }
        }
        Ok(LiteralElement {
            name: self.result_name(element.node),
            namespace_set: self.namespace_set(element)?,
            attribute_sets: self.used_attribute_sets(element, XSLT_NAMESPACE)?,
            attributes,
            body: self.body(element)?,
        })
    }

    /// The name of an element or attribute, with any alias applied to its namespace.
    fn result_name(&self, node: Node<'_>) -> LiteralName {
        let name = node.qname();
        let alias =
            self.aliases.get(name.uri).filter(|_| node.is_element() || name.local_start > 0);
        let uri = alias.map_or(name.uri, |alias| &alias.uri);
        let qualified = match uri {
            "" => name.local().to_owned(),
            XML_NAMESPACE => format!("xml:{}", name.local()),
            _ if name.prefix() == "xml" => name.local().to_owned(),
            _ => match alias.and_then(|alias| alias.prefix.as_deref()) {
                Some("") if node.is_element() => name.local().to_owned(),
                Some("") | None => name.qualified.to_owned(),
                Some(prefix) => format!("{prefix}:{}", name.local()),
            },
        };
        LiteralName {
            local_start: qualified.len() - name.local().len(),
            qualified,
            uri: uri.into(),
        }
    }

    /// The index of the set of namespaces that the element copies to the result.
    fn namespace_set(&mut self, element: &Element<'_>) -> Result<usize> {
        let (nodes, work) = element.node.namespace_nodes();
        self.budget.spend(work * element.context.excluded.len())?;
        let members: Vec<(String, String)> = nodes
            .into_iter()
            .filter(|node| !element.context.excluded.contains(&node.value()))
            .filter_map(|it| match self.aliases.get(it.value()) {
                Some(Alias { prefix: Some(_), .. }) => None,
                alias => Some((it.name(), alias.map_or(it.value(), |alias| &alias.uri))),
            })
            .filter(|&(prefix, uri)| prefix != "xml" && !uri.is_empty() && uri != XML_NAMESPACE)
            .map(|(prefix, uri)| (prefix.to_owned(), uri.to_owned()))
            .collect();
        let bytes = members.iter().map(|(prefix, uri)| 16 + prefix.len() + uri.len()).sum();
        self.budget.spend(bytes)?;
        if let Some(&index) = self.namespace_sets.get(&members) {
            return Ok(index);
        }
        self.account(bytes)?;
        self.program.namespace_sets.push(members.clone());
        Ok(super::index_of(&mut self.namespace_sets, members))
    }

    /// The sets named by the attribute `use-attribute-sets`, which is in the namespace `uri`.
    pub(super) fn used_attribute_sets(
        &self,
        element: &Element<'_>,
        uri: &str,
    ) -> Result<Vec<usize>> {
        let Some(list) = element.node.attribute_node(uri, "use-attribute-sets") else {
            return Ok(Vec::new());
        };
        let find = |word| {
            let set = self.attribute_sets.get(&program::expand(word, list)?).copied();
            set.ok_or_else(|| error!(Stylesheet, "there is no attribute set named `{word}`"))
        };
        chars::words(list.value()).map(find).collect::<Result<_>>().map_err(|it| locate(it, list))
    }
}
