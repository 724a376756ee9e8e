/// An async closure or function whose future can move between threads.
///
/// `AsyncFnOnce` alone cannot say that. Every fitting handler has this trait already.
pub trait SendableHandler<'a, A, C: ?Sized + 'a, E>:
    FnOnce(A, &'a mut C) -> Self::Future + Clone + Send + 'static
{
    /// The handler's future.
    type Future: Future<Output = Result<(), E>> + Send;
}

impl<'a, A, C: ?Sized + 'a, E, H, F> SendableHandler<'a, A, C, E> for H
where
    H: FnOnce(A, &'a mut C) -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), E>> + Send,
{
    type Future = F;
}
