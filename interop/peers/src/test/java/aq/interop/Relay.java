package aq.interop;

import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;

/** A network between client and server: it can be cut, and keeps its address over restarts. */
final class Relay implements AutoCloseable {
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  /** Gets a permit whenever something comes from the server. */
  final Semaphore heard = new Semaphore(0);

  private final ServerSocket listener = new ServerSocket(0, 50, LOOPBACK);
  private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
  private Server server;
  private volatile boolean losesAnswers;

  Relay(Server server) throws IOException {
    this.server = server;
    Threads.start(
        () -> {
          while (true) {
            join(listener.accept());
          }
        });
  }

  String url() {
    return "amqp://127.0.0.1:" + listener.getLocalPort();
  }

  /** Sends new connections to this server, or with null to none. */
  synchronized void leadTo(Server server) {
    this.server = server;
  }

  /** Until the next cut, what the server says is lost. */
  void loseAnswers() {
    losesAnswers = true;
  }

  /** Drops every connection, with no goodbye in AMQP. */
  synchronized void cut() throws IOException {
    for (Socket socket : sockets) {
      socket.close();
    }
    losesAnswers = false;
  }

  @Override
  public void close() throws IOException {
    listener.close();
    leadTo(null);
    cut();
  }

  private synchronized void join(Socket client) throws IOException {
    if (server == null) {
      client.close();
      return;
    }
    try {
      Socket upstream = new Socket(LOOPBACK, server.port());
      sockets.addAll(Set.of(client, upstream));
      Threads.start(() -> copy(client, upstream, false));
      Threads.start(() -> copy(upstream, client, true));
    } catch (IOException serverIsDown) {
      client.close();
    }
  }

  private void copy(Socket from, Socket to, boolean isFromServer) throws IOException {
    try (from;
        to) {
      to.setTcpNoDelay(true);
      InputStream input = from.getInputStream();
      byte[] buffer = new byte[16_384];
      for (int count = input.read(buffer); count >= 0; count = input.read(buffer)) {
        if (!(isFromServer && losesAnswers)) {
          to.getOutputStream().write(buffer, 0, count);
        }
        if (isFromServer) {
          heard.release();
        }
      }
    } finally {
      sockets.removeAll(Set.of(from, to));
    }
  }
}
