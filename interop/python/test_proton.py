"""AMQP beyond JMS, with Qpid Proton. ProtonTest.java runs this and answers `> queue`."""

import os
import time
import unittest
import uuid

import proton
from proton import UNDESCRIBED, Array, Data, Delivery, Described, Message, symbol
from proton.reactor import AtMostOnce, Copy, Selector
from proton.utils import BlockingConnection, LinkDetached

PATIENCE = int(os.environ["PATIENCE"])
ONLY_AQ = unittest.skipUnless(os.environ["IS_AQ"] == "true", "Artemis differs")
AN_ID = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
SIMPLE_VALUES = [
    None,
    True,
    proton.ubyte(255),
    proton.ushort(65535),
    proton.uint(2**32 - 1),
    proton.ulong(2**64 - 1),
    proton.byte(-128),
    proton.short(-32768),
    proton.int32(-1),
    -(2**63),
    proton.float32(0.5),
    0.1,
    proton.decimal32(0x22500001),
    proton.decimal64(0x2238000000000001),
    proton.decimal128(bytes(range(16))),
    proton.char("é"),
    proton.timestamp(1_700_000_000_123),
    AN_ID,
    b"\x00\xff",
    "Grüße 🦀",
    symbol("a:symbol"),
]
COMPOUND_VALUES = [
    [],
    [1, ["two", [proton.ubyte(3)]]],
    {"z": {"nested": [None]}, symbol("a"): 1, proton.uint(7): b"seven"},
    Array(UNDESCRIBED, Data.INT, proton.int32(1), proton.int32(2)),
    Array(UNDESCRIBED, Data.SYMBOL, symbol("a"), symbol("b")),
    Described(symbol("example:money"), [symbol("EUR"), 4000]),
    Described(proton.ulong(0x0000BEEF00000001), "by number"),
]


def typed(value):
    """A form that is equal only if the AMQP types are, which Python's == does not tell."""
    if isinstance(value, dict):
        return {typed(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Array):
        return ("array", value.type, typed(list(value.elements)))
    if isinstance(value, Described):
        return ("described", typed(value.descriptor), typed(value.value))
    if isinstance(value, memoryview):
        return typed(bytes(value))
    return (type(value).__name__, value)


class ProtonTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.queue = input("> queue\n")
        self.connection = self.connect()
        self.sender = self.connection.create_sender(self.queue)

    def connect(self):
        connection = BlockingConnection(os.environ["AMQP_URL"], timeout=PATIENCE)
        self.addCleanup(connection.close)
        return connection

    def receiver(self, connection=None, **options):
        """Asks for one message at each receive."""
        connection = connection or self.connection
        return connection.create_receiver(self.queue, name=str(uuid.uuid4()), **options)

    def send(self, *bodies):
        for body in bodies:
            self.sender.send(Message(body, durable=True))

    def round_trip(self, message):
        self.sender.send(message)
        receiver = self.receiver()
        received = receiver.receive()
        receiver.accept()
        receiver.close()
        return received

    def settle(self, receiver, outcome, failed=False, undeliverable=False):
        delivery = receiver.fetcher.unsettled.popleft()
        delivery.local.failed = failed
        delivery.local.undeliverable = undeliverable
        delivery.update(outcome)
        delivery.settle()

    def expect(self, receiver, body, failures=0):
        message = receiver.receive()
        self.assertEqual((message.body, message.delivery_count), (body, failures))

    def expect_nothing_left(self):
        self.assertEqual(self.round_trip(Message("the end")).body, "the end")

    def test_a_send_is_accepted(self):
        delivery = self.sender.send(Message("a", durable=True))
        self.assertEqual(delivery.remote_state, Delivery.ACCEPTED)
        self.expect(self.receiver(), "a")

    def test_accepted_and_rejected_messages_do_not_come_again(self):
        self.send("a", "b")
        receiver = self.receiver()
        for body, outcome in [("a", Delivery.ACCEPTED), ("b", Delivery.REJECTED)]:
            self.expect(receiver, body)
            self.settle(receiver, outcome)
        receiver.close()
        self.expect_nothing_left()

    def test_only_a_failed_delivery_is_counted(self):
        self.send("a")
        receiver = self.receiver()
        self.expect(receiver, "a")
        self.settle(receiver, Delivery.RELEASED)
        self.expect(receiver, "a")
        self.settle(receiver, Delivery.MODIFIED)
        self.expect(receiver, "a")
        self.settle(receiver, Delivery.MODIFIED, failed=True)
        self.expect(receiver, "a", failures=1)

    def test_an_undeliverable_message_goes_to_another_link(self):
        self.send("a")
        receiver = self.receiver()
        self.expect(receiver, "a")
        self.settle(receiver, Delivery.MODIFIED, failed=True, undeliverable=True)
        self.send("b")
        self.expect(receiver, "b")
        self.expect(self.receiver(), "a", failures=1)

    def test_an_unsettled_message_returns_when_its_link_closes(self):
        self.send("a")
        receiver = self.receiver()
        self.expect(receiver, "a")
        receiver.close()
        self.assertEqual(self.receiver().receive().body, "a")

    def test_presettled_links(self):
        sender = self.connection.create_sender(self.queue, name="presettled", options=AtMostOnce())
        sender.send(Message("a"))
        receiver = self.receiver(options=AtMostOnce())
        self.expect(receiver, "a")
        self.assertFalse(receiver.fetcher.unsettled)
        receiver.close()
        self.expect_nothing_left()

    def test_a_browser_with_a_selector(self):
        for size in (1, 2):
            self.sender.send(Message(f"size {size}", properties={"size": size}))
        browser = self.receiver(options=[Copy(), Selector("size = 2")])
        self.expect(browser, "size 2")
        receiver = self.receiver()
        self.expect(receiver, "size 1")
        self.expect(receiver, "size 2")

    def test_a_dynamic_source(self):
        receiver = self.connection.create_receiver(None, dynamic=True)
        address = receiver.link.remote_source.address
        self.connect().create_sender(address).send(Message("a"))
        self.expect(receiver, "a")

    def test_an_unknown_address_is_not_found(self):
        with self.assertRaises(LinkDetached) as refusal:
            self.connection.create_sender("no_queue")
        self.assertEqual(refusal.exception.condition, "amqp:not-found")

    def test_every_type_of_value_crosses_as_a_body(self):
        for value in [*SIMPLE_VALUES, *COMPOUND_VALUES, SIMPLE_VALUES]:
            with self.subTest(value=value):
                received = self.round_trip(Message(value))
                self.assertEqual(typed(received.body), typed(value))
                self.assertFalse(received.inferred)

    def test_data_and_sequence_sections_stay_what_they_are(self):
        for body in (b"\x00\xff", [symbol("a"), proton.uint(1)]):
            received = self.round_trip(Message(body, inferred=True))
            self.assertEqual((typed(received.body), received.inferred), (typed(body), True))

    def test_data_is_not_reformatted_for_its_content_type(self):
        for body in (b'{ "b": 1.50,\n "a": 1 }', b"not JSON \xff"):
            sent = Message(body, inferred=True, content_type="application/json")
            received = self.round_trip(sent)
            self.assertEqual(typed(received.body), typed(body))
            self.assertEqual(received.content_type, "application/json")

    def test_every_simple_type_crosses_as_a_property(self):
        properties = {f"p-{index}": value for index, value in enumerate(SIMPLE_VALUES)}
        received = self.round_trip(Message("a", properties=properties))
        self.assertEqual(typed(received.properties), typed(properties))

    def test_annotations_cross(self):
        name = symbol("x-opt-example")
        received = self.round_trip(Message("a", annotations={name: COMPOUND_VALUES}))
        self.assertEqual(typed(received.annotations[name]), typed(COMPOUND_VALUES))

    def test_ids_keep_their_types(self):
        for value in ("text", AN_ID, proton.ulong(17), b"\x00\xff"):
            received = self.round_trip(Message("a", id=value, correlation_id=value))
            self.assertEqual((received.id, received.correlation_id), (value, value))

    def test_long_correlation_ids_cross(self):
        for value in ("🦀" * 1024, bytes(range(256)) * 4):
            received = self.round_trip(Message("a", correlation_id=value))
            self.assertEqual(received.correlation_id, value)

    def test_a_selector_names_any_property_in_double_quotes(self):
        for event in ("sent", "paid"):
            self.sender.send(Message(event, properties={"event-type": event}))
        self.expect(self.receiver(options=Selector("\"event-type\" = 'paid'")), "paid")

    def test_a_delay_of_any_numeric_type_holds_a_message_back(self):
        for kind in (int, float, proton.int32, proton.uint, proton.ulong, proton.float32):
            delay = {symbol("x-opt-delivery-delay"): kind(600000)}
            self.sender.send(Message(kind.__name__, annotations=delay))
        self.expect_nothing_left()

    @ONLY_AQ
    def test_the_spellings_of_other_brokers_hold_a_message_back(self):
        then = proton.timestamp(int(time.time() * 1000) + 600000)
        for name in ("x-opt-delivery-time", "x-opt-scheduled-enqueue-time"):
            self.sender.send(Message(name, annotations={symbol(name): then}))
        asked = {"AMQ_SCHEDULED_DELAY": "600000", "x-delay": 600000, "_AMQ_SCHED_DELIVERY": then}
        for name, value in asked.items():
            self.sender.send(Message(name, properties={name: value}))
        self.expect_nothing_left()

    @ONLY_AQ
    def test_a_message_that_is_sent_on_does_not_wait_again(self):
        delay = {symbol("x-opt-delivery-delay"): 200}
        received = self.round_trip(Message("a", annotations=delay))
        self.assertLessEqual(received.annotations["x-opt-delivery-time"], time.time() * 1000 + 1)
        self.assertNotIn("x-opt-delivery-delay", received.annotations)
        self.sender.send(received)
        self.assertEqual(self.round_trip(Message("b")).body, "a")

    @ONLY_AQ
    def test_a_schedule_that_repeats_is_rejected(self):
        hourly = Message("a", annotations={symbol("x-opt-delivery-cron"): "0 * * * *"})
        delivery = self.sender.send(hourly, error_states=[])
        self.assertEqual(delivery.remote_state, Delivery.REJECTED)
        self.assertIn("x-opt-delivery-cron", delivery.remote.condition.description)
        self.expect_nothing_left()

    def test_every_field_of_the_header_and_properties_crosses(self):
        fields = {
            "durable": True,
            "priority": 7,
            "address": self.queue,
            "subject": "invoice",
            "reply_to": "some/where else",
            "content_type": "application/x-example",
            "content_encoding": "gzip",
            "creation_time": 1_700_000_000.5,
            "expiry_time": 4_000_000_000.5,
            "group_id": "customer 5",
            "group_sequence": 3,
            "reply_to_group_id": "replies",
        }
        received = self.round_trip(Message(b"a", inferred=True, **fields))
        self.assertEqual({name: getattr(received, name) for name in fields}, fields)


if __name__ == "__main__":
    result = unittest.main(exit=False).result
    print("> passed" if result.wasSuccessful() and result.testsRun else "> failed")
