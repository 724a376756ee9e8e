package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.Destination;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;
import org.springframework.transaction.support.TransactionTemplate;

class SpringTest extends PeerTest {
  private final BlockingQueue<String> seen = new LinkedBlockingQueue<>();
  private CachingConnectionFactory connections;
  private JmsTemplate template;
  private Queue queue;

  @BeforeEach
  void configure() throws Exception {
    connections = new CachingConnectionFactory(factory());
    connections.setCacheConsumers(false);
    closeLater(connections::destroy);
    template = new JmsTemplate(connections);
    template.setReceiveTimeout(PATIENCE);
    queue = queue();
  }

  private DefaultMessageListenerContainer container(
      Destination destination, SessionAwareMessageListener<Message> listener) throws Exception {
    var container = new DefaultMessageListenerContainer();
    container.setConnectionFactory(factory());
    container.setDestination(destination);
    container.setMessageListener(listener);
    container.setReceiveTimeout(200);
    closeLater(container::shutdown);
    return container;
  }

  private static void start(DefaultMessageListenerContainer container) {
    container.afterPropertiesSet();
    container.start();
  }

  @Test
  void theTemplateConvertsSelectsAndBrowses() throws Exception {
    String name = queue.getQueueName();
    template.convertAndSend(name, "lamp");
    template.convertAndSend(
        name,
        Map.of("cents", 4000),
        message -> {
          message.setJMSType("price");
          return message;
        });
    Integer waiting =
        template.browse(
            name,
            (session, browser) ->
                Collections.list((Enumeration<?>) browser.getEnumeration()).size());
    assertEquals(2, waiting);
    assertEquals(
        Map.of("cents", 4000), template.receiveSelectedAndConvert(name, "JMSType = 'price'"));
    assertEquals("lamp", template.receiveAndConvert(name));
    template.setReceiveTimeout(JmsTemplate.RECEIVE_TIMEOUT_NO_WAIT);
    assertNull(template.receive(name));
  }

  @Test
  void theTemplateTakesABacklogWithAConsumerForEachMessage() throws Exception {
    send(queue, numbers(12));
    for (String text : numbers(12)) {
      assertEquals(text + "#1", counted(template.receive(queue)));
    }
  }

  @Test
  void theTemplateGetsAReplyFromAContainer() throws Exception {
    start(
        container(
            queue,
            (request, session) ->
                send(session, request.getJMSReplyTo(), textOf(request) + ": 40")));
    Message reply = template.sendAndReceive(queue, session -> session.createTextMessage("teapot"));
    assertEquals("teapot: 40", textOf(reply));
  }

  @Test
  void concurrentConsumersShareTheWork() throws Exception {
    var container = container(queue, (message, session) -> seen.add(textOf(message)));
    container.setConcurrentConsumers(3);
    start(container);
    send(queue, numbers(30));
    Set<String> texts = new TreeSet<>();
    for (int i = 0; i < 30; i++) {
      texts.add(next(seen));
    }
    container.shutdown();
    assertEquals(Set.of(numbers(30)), texts);
    assertEquals(List.of(), List.copyOf(seen));
  }

  @Test
  void aTransactedContainerUndoesTheWorkOfAListenerThatFails() throws Exception {
    Queue shipments = queue();
    var container =
        container(
            queue,
            (order, session) -> {
              send(session, shipments, counted(order));
              if (!order.getJMSRedelivered()) {
                throw new IllegalStateException("not now");
              }
            });
    container.setSessionTransacted(true);
    start(container);
    template.convertAndSend(queue, "order");
    MessageConsumer shipped = consumer(shipments);
    expect(shipped, "order#2");
    container.shutdown();
    assertEquals(List.of(), rest(shipped, shipments));
    assertEquals(List.of(), rest(queue));
  }

  @Test
  void theTransactionManagerCommitsAndRollsBack() throws Exception {
    var transaction = new TransactionTemplate(new JmsTransactionManager(connections));
    transaction.executeWithoutResult(
        status -> {
          template.convertAndSend(queue, "undone");
          status.setRollbackOnly();
        });
    transaction.executeWithoutResult(status -> template.convertAndSend(queue, "kept"));
    assertEquals(List.of("kept"), rest(queue));
  }

  @Test
  void aContainerTakesUpADurableSubscription() throws Exception {
    Topic topic = topic();
    String name = unique("audit");
    session().createSharedDurableConsumer(topic, name).close();
    template.convertAndSend(topic, "news");
    var container = container(topic, (message, session) -> seen.add(textOf(message)));
    container.setSubscriptionDurable(true);
    container.setSubscriptionShared(true);
    container.setSubscriptionName(name);
    start(container);
    assertEquals("news", next(seen));
  }
}
