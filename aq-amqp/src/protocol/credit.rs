//! A link's flow control, which counts messages.

use fe2o3_amqp_types::performatives::Flow;

use super::performatives::link_flow;
use super::window::Window;

/// One end's view of a link's credit.
#[derive(Default)]
pub(crate) struct Credit {
    delivery_count: u32,
    /// How many more messages may be sent.
    pub(crate) left: u32,
    /// Whether the receiver waits to hear that the credit is used up.
    pub(crate) is_draining: bool,
    /// Whether the sender has given up credit since its last message.
    pub(crate) was_given_up: bool,
}

impl Credit {
    pub(crate) fn new(delivery_count: u32, left: u32) -> Self {
        Self { delivery_count, left, ..Self::default() }
    }

    pub(crate) fn flow(&self, handle: u32, window: &Window) -> Flow {
        let flow = link_flow(window.flow(), handle, self.delivery_count, self.left);
        Flow { drain: self.is_draining, ..flow }
    }

    /// Counts a message that begins.
    pub(crate) fn spend(&mut self) {
        (self.left, self.was_given_up) = (self.left.saturating_sub(1), false);
        self.delivery_count = self.delivery_count.wrapping_add(1);
    }

    /// At the sender, takes what the receiver grants.
    pub(crate) fn on_grant(&mut self, flow: &Flow) {
        if let Some(credit) = flow.link_credit {
            let on_the_way = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.left = credit.saturating_sub(on_the_way);
        }
        self.is_draining = flow.drain;
    }

    /// At the sender, uses up the credit, and gives the frame that says so.
    pub(crate) fn drain(&mut self, handle: u32, window: &Window) -> Flow {
        self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.left));
        let flow = self.flow(handle, window);
        self.is_draining = false;
        flow
    }

    /// At the receiver, counts the credit that the sender has given up, if its flow says so.
    pub(crate) fn on_drained(&mut self, flow: &Flow) {
        let Some(theirs) = flow.delivery_count.filter(|_| flow.link_credit == Some(0)) else {
            return;
        };
        let unused = theirs.wrapping_sub(self.delivery_count).cast_signed().max(0).cast_unsigned();
        self.delivery_count = self.delivery_count.wrapping_add(unused);
        self.left = self.left.saturating_sub(unused);
        self.was_given_up |= unused > 0;
    }
}
