//! Follows imports and includes, and lists the top-level elements by import precedence.

use std::collections::HashMap;
use std::rc::Rc;

use super::Element;
use crate::budget::{Budget, Charge, with_stack};
use crate::error::{Result, bail, excerpt};
use crate::tree::{Document, Node};
use crate::xslt::XSLT_NAMESPACE;
use crate::xslt::program::{self, Place, Precedence, locate};
use crate::{Parser, chars, uri};

/// A child of `xsl:stylesheet`, or a literal result element that is a whole stylesheet.
pub(super) struct TopLevel {
    pub(super) place: Place,
    pub(super) is_whole_stylesheet: bool,
    pub(super) precedence: Precedence,
}

/// Returns the files, and their top-level elements from the lowest precedence to the highest.
pub(super) fn load(
    main: Document,
    parser: &Parser,
    budget: &Budget,
) -> Result<(Vec<Document>, Vec<TopLevel>)> {
    let mut loader = Loader {
        parser,
        budget,
        memory: budget.charge(0)?,
        by_name: HashMap::from([(main.name().to_owned(), 0)]),
        modules: vec![Rc::new(main)],
        open: Vec::new(),
        top_level: Vec::new(),
        next_precedence: 0,
    };
    let node = loader.modules[0].root_element().index().0;
    loader.import(Place { module: 0, node })?;
    Ok((loader.modules.into_iter().filter_map(Rc::into_inner).collect(), loader.top_level))
}

struct Loader<'l> {
    parser: &'l Parser,
    budget: &'l Budget,
    memory: Charge,
    modules: Vec<Rc<Document>>,
    by_name: HashMap<String, usize>,
    /// The stylesheets that are being read.
    open: Vec<Place>,
    top_level: Vec<TopLevel>,
    next_precedence: usize,
}

impl Loader<'_> {
    fn import(&mut self, stylesheet: Place) -> Result<()> {
        let lowest_imported = self.next_precedence;
        let mut found = Vec::new();
        self.include(stylesheet, &mut found)?;
        let precedence = Precedence { own: self.next_precedence, lowest_imported };
        self.next_precedence += 1;
        self.top_level.extend(found.into_iter().map(|(place, is_whole_stylesheet)| TopLevel {
            place,
            is_whole_stylesheet,
            precedence,
        }));
        Ok(())
    }

    fn include(&mut self, place: Place, found: &mut Vec<(Place, bool)>) -> Result<()> {
        let document = Rc::clone(&self.modules[place.module]);
        let stylesheet = Element::outermost(document.node(place.node), place.module)?;
        if !is_full_stylesheet(&stylesheet)? {
            found.push((place, true));
            return Ok(());
        }
        self.open.push(place);
        let mut may_import = true;
        for child in stylesheet.child_elements()? {
            let located = |error| locate(error, child.node);
            self.budget.spend(64).map_err(located)?;
            self.budget.raise(&mut self.memory, 2 * size_of::<TopLevel>()).map_err(located)?;
            may_import &= child.is("import");
            if may_import {
                let imported = self.referenced_by(&child).map_err(located)?;
                with_stack(|| self.import(imported))?;
            } else if child.is("import") {
                return Err(child.error("must come before all other top-level elements"));
            } else if child.is("include") {
                let included = self.referenced_by(&child).map_err(located)?;
                with_stack(|| self.include(included, found))?;
            } else {
                found.push((child.place(), false));
            }
        }
        self.open.pop();
        Ok(())
    }

    /// Reads the stylesheet that an `xsl:import` or `xsl:include` names.
    fn referenced_by(&mut self, element: &Element<'_>) -> Result<Place> {
        element.check_attributes()?;
        element.expect_empty()?;
        let (file, id) = uri::split_fragment(chars::trim(element.required("href")?.value()));
        let name = uri::resolve(element.node.document().name(), file);
        let module = match self.by_name.get(&name) {
            Some(&module) => module,
            None => {
                let document =
                    self.parser.clone().name(&name).parse(self.parser.grant.load(&name)?)?;
                self.budget.raise(&mut self.memory, document.size())?;
                self.budget.spend(document.size())?;
                self.modules.push(Rc::new(document));
                self.by_name.insert(name.clone(), self.modules.len() - 1);
                self.modules.len() - 1
            }
        };
        let document = &self.modules[module];
        let embedded = |id| {
            let has_id = |node: &Node<'_>| node.attribute("id") == Some(id);
            document.element_by_id(id).or_else(|| document.nodes().find(has_id))
        };
        let Some(outermost) = id.map_or(Some(document.root_element()), embedded) else {
            bail!(Stylesheet, "`{}` has no element with that ID", excerpt(&name));
        };
        let place = Place { module, node: outermost.index().0 };
        if self.open.contains(&place) {
            bail!(Stylesheet, "`{}` imports or includes itself", excerpt(&name));
        }
        Ok(place)
    }
}

/// Tells `xsl:stylesheet` from a literal result element used as one, and refuses anything else.
fn is_full_stylesheet(element: &Element<'_>) -> Result<bool> {
    let is_full = element.is("stylesheet") || element.is("transform");
    match program::declared_version(element.node) {
        _ if !is_full && element.xslt_name().is_some() => Err(element.misplaced()),
        Some(version) if version.is_nan() => Err(element.error("has a version that is no number")),
        Some(_) if is_full => element.check_attributes().map(|()| true),
        Some(_) => Ok(false),
        None if is_full => element.required("version").map(|_| true),
        None => Err(element.error(format_args!(
            "is not a stylesheet: expected `stylesheet` or `transform` in the namespace \
             {XSLT_NAMESPACE}, or an element with `xsl:version`"
        ))),
    }
}
