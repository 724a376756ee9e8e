//! What a set of grants allows.

use std::sync::Arc;

use aq_store::{Grant, Privilege};

/// What an [`Identity`](crate::Identity) might do at one moment.
#[derive(Clone, Debug)]
pub struct Rights(pub(super) Arc<[Grant]>);

impl Rights {
    /// Whether the privilege is held on the whole queue. An administrator holds all.
    pub fn allows(&self, privilege: Privilege, queue: &str) -> bool {
        let is_it = |grant: &Grant| grant.privilege == privilege && grant.subscriber.is_none();
        self.manages() || self.on(queue).any(is_it)
    }

    /// Whether this subscriber's copies may be read, as its transformation leaves them.
    pub fn reads(&self, queue: &str, subscriber: &str) -> bool {
        self.allows(Privilege::Dequeue, queue)
            || self.subscribers(queue).any(|granted| granted.eq_ignore_ascii_case(subscriber))
    }

    /// The subscribers of the queue that have a grant of their own.
    pub fn subscribers(&self, queue: &str) -> impl Iterator<Item = &str> {
        self.on(queue).filter_map(|grant| grant.subscriber.as_deref())
    }

    /// Each queue and subscriber with a grant, where the queue as a whole may not be read.
    pub fn subscribers_alone(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs =
            self.0.iter().filter_map(|it| it.queue.as_deref().zip(it.subscriber.as_deref()));
        pairs.filter(|(queue, _)| !self.allows(Privilege::Dequeue, queue))
    }

    /// Whether a call may name this transformation.
    pub fn executes(&self, transform: &str) -> bool {
        let mut granted = self.0.iter().filter_map(|grant| grant.transform.as_deref());
        self.manages() || granted.any(|granted| granted.eq_ignore_ascii_case(transform))
    }

    /// Whether any privilege is held on the queue, as is needed to see its definition and counts.
    pub fn sees(&self, queue: &str) -> bool {
        self.on(queue).next().is_some()
    }

    /// Whether these are an administrator's rights.
    pub fn manages(&self) -> bool {
        self.0.iter().any(|grant| grant.privilege == Privilege::Manage)
    }

    fn on(&self, queue: &str) -> impl Iterator<Item = &Grant> {
        self.0.iter().filter(move |grant| match &grant.queue {
            Some(granted) => granted.eq_ignore_ascii_case(queue),
            None => grant.transform.is_none(),
        })
    }
}
