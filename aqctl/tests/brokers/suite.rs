//! The suite that every connector passes.

use aq::Message;
use aq::amqp::BrokerConnector;
use aq_testkit::connectors::{BrokerFixture, Cable};

use crate::peer::{Peer, Product};

const PRODUCTS: [Product; 3] = [Product::Listener, Product::Artemis, Product::RabbitMq];

struct Amqp<const PRODUCT: usize>(Peer, Cable);

impl<const PRODUCT: usize> BrokerFixture for Amqp<PRODUCT> {
    type Connector = BrokerConnector;

    async fn create() -> Self {
        let peer = Peer::shared(PRODUCTS[PRODUCT]);
        let cable = Cable::to(peer.cable.port());
        Self(peer, cable)
    }

    fn connector(&self) -> BrokerConnector {
        BrokerConnector::new()
    }

    fn url(&self) -> String {
        crate::servers::url(&[self.1.port()])
    }

    fn cable(&self) -> &Cable {
        &self.1
    }

    async fn address(&self) -> String {
        // A quorum queue deletes a message that is handed back too often.
        let is_rabbitmq = self.0.product() == Product::RabbitMq;
        let queue = if is_rabbitmq { self.0.rabbitmq_queue("classic") } else { self.0.queue() };
        queue.name().to_owned()
    }

    async fn small_address(&self) -> Option<String> {
        (self.0.product() != Product::Listener).then(|| self.0.small_queue().name().to_owned())
    }

    fn refused_message(&self) -> Message {
        match self.0.product() {
            Product::RabbitMq => Message::bytes(vec![0; 17 << 20]),
            // It is too long for Artemis's journal, and to the listener it is no queue's name.
            _ => Message::text("bad").with_property("JMS_OracleExcpQ", "q".repeat(600_000)),
        }
    }
}

mod on_the_listener {
    aq_testkit::connector_suite!(super::Amqp<0>, never_full);
}

mod on_artemis {
    aq_testkit::connector_suite!(super::Amqp<1>, ignore = "needs Artemis: run scripts/interop");
}

mod on_rabbitmq {
    aq_testkit::connector_suite!(super::Amqp<2>, ignore = "needs RabbitMQ: run scripts/interop");
}
