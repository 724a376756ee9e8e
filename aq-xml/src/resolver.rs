//! The only way to anything outside the input: imports, `document()` and external entities.

use std::sync::Arc;
use std::{fmt, fs, io};

use crate::error::{Result, bail, error, excerpt};
use crate::uri;

/// Grants access to the files that a document or a stylesheet refers to.
///
/// A closure is a resolver, so stored files are served, or recorded, in a few lines:
///
/// ```
/// use std::{collections::HashMap, io};
/// use aq_xml::Parser;
///
/// let files = HashMap::from([("terms/net30.txt", "Net 30 days")]);
/// let parser = Parser::new().name("terms/order.xml").resolver(move |name: &str| {
///     files.get(name).map(|text| text.as_bytes().to_vec()).ok_or(io::ErrorKind::NotFound.into())
/// });
/// let order = parser.parse("<!DOCTYPE a [<!ENTITY terms SYSTEM 'net30.txt'>]><a>&terms;</a>")?;
/// assert_eq!(order.root().string_value(), "Net 30 days");
/// # Ok::<(), aq_xml::Error>(())
/// ```
pub trait Resolver: Send + Sync {
    /// Reads the file `name`: a reference, already resolved against the name of the file that
    /// holds it. It is an absolute URI if either of them is, and otherwise a path.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::NotFound`] makes `document()` return no nodes. Any other error stops the
    /// transformation.
    fn load(&self, name: &str) -> io::Result<Vec<u8>>;
}

impl<F: Fn(&str) -> io::Result<Vec<u8>> + Send + Sync> Resolver for F {
    fn load(&self, name: &str) -> io::Result<Vec<u8>> {
        self(name)
    }
}

/// Grants every regular file that the process can read, and never the network.
///
/// Whoever writes the stylesheet or the document chooses the files, so use it for trusted input.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LocalFiles;

impl LocalFiles {
    /// Creates the resolver.
    pub const fn new() -> Self {
        Self
    }
}

impl Resolver for LocalFiles {
    fn load(&self, name: &str) -> io::Result<Vec<u8>> {
        let refuse = |why| io::Error::new(io::ErrorKind::PermissionDenied, why);
        let path = uri::local_path(name)
            .ok_or_else(|| refuse("only local files are granted, never the network"))?;
        // A device or a pipe might never end.
        if !fs::metadata(&path)?.is_file() {
            return Err(refuse("it is not a regular file"));
        }
        fs::read(path)
    }
}

/// The resolver that the caller granted, if any.
#[derive(Clone, Default)]
pub(crate) struct Grant(Option<Arc<dyn Resolver>>);

impl Grant {
    pub(crate) fn new(resolver: impl Resolver + 'static) -> Self {
        Self(Some(Arc::new(resolver)))
    }

    /// Reads a file, or returns `None` if it does not exist.
    pub(crate) fn load_if_found(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(resolver) = &self.0 else {
            bail!(Resource, "cannot read `{}`: no resolver grants access to files", excerpt(name));
        };
        match resolver.load(name) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => bail!(Resource, "cannot read `{}`: {cause}", excerpt(name)),
        }
    }

    pub(crate) fn load(&self, name: &str) -> Result<Vec<u8>> {
        self.load_if_found(name)?
            .ok_or_else(|| error!(Resource, "cannot read `{}`: no such file", excerpt(name)))
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Granted" } else { "None" })
    }
}
