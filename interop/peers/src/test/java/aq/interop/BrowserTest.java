package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import org.junit.jupiter.api.Test;

class BrowserTest extends PeerTest {
  private static List<String> texts(QueueBrowser browser) throws JMSException {
    List<String> texts = new ArrayList<>();
    for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
      texts.add(textOf((Message) messages.nextElement()));
    }
    return texts;
  }

  @Test
  void aBrowserListsTheQueueAndTakesNothing() throws Exception {
    Queue queue = queue();
    QueueBrowser browser = session().createBrowser(queue);
    assertEquals(List.of(), texts(browser));
    send(queue, "a", "b", "c");
    assertEquals(List.of("a", "b", "c"), texts(browser));
    assertEquals(List.of("a", "b", "c"), texts(browser));
    expectCounted(consumer(queue), "a#1", "b#1", "c#1");
  }

  @Test
  void aBrowserGoesOnPastItsPrefetch() throws Exception {
    Queue queue = queue();
    send(queue, numbers(25));
    // Small ones mean a drain for each message, and a busy Artemis soon answers one too early.
    for (int prefetch : target == Target.ARTEMIS ? List.of(20) : List.of(0, 1, 20)) {
      Session session = session("jms.prefetchPolicy.all=" + prefetch);
      assertEquals(List.of(numbers(25)), texts(session.createBrowser(queue)));
    }
  }

  @Test
  void aBrowserHasASelector() throws Exception {
    Queue queue = queue();
    for (int size = 1; size <= 4; size++) {
      send(queue, text("size " + size, "size", size));
    }
    assertEquals(List.of("size 3", "size 4"), texts(session().createBrowser(queue, "size > 2")));
  }
}
