package aq.interop;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** A process that this one started, with its standard error in a file. */
final class Child {
  /** For tests, where the start takes longer than the work. */
  static final List<String> QUICK_JVM =
      List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g");

  private final String name;
  private final Process process;
  private final Path log;
  private final BlockingQueue<Optional<String>> lines = new LinkedBlockingQueue<>();

  Child(List<String> command, Map<String, String> environment) throws IOException {
    name = Path.of(command.get(0)).getFileName().toString();
    log = Files.createTempFile(Scratch.ROOT, name, ".log");
    ProcessBuilder builder =
        new ProcessBuilder(command).directory(Scratch.ROOT.toFile()).redirectError(log.toFile());
    builder.environment().putAll(environment);
    process = builder.start();
    Threads.start(this::readOutput);
  }

  /** Runs a command that must succeed, and gives the lines of its output. */
  static List<String> run(List<String> command, Map<String, String> environment) throws Exception {
    return new Child(command, environment).finish();
  }

  static List<String> run(List<String> command) throws Exception {
    return run(command, Map.of());
  }

  static List<String> java(List<String> options, String classPath, String mainClass) {
    List<String> command = new ArrayList<>(List.of(jdkProgram("java")));
    command.addAll(options);
    command.addAll(List.of("-cp", classPath, mainClass));
    return command;
  }

  static String jdkProgram(String name) {
    return Path.of(System.getProperty("java.home"), "bin", name).toString();
  }

  /** Waits for a line that starts with the prefix, and gives the rest of it. */
  String await(String prefix) throws Exception {
    for (Optional<String> line = nextLine(); line.isPresent(); line = nextLine()) {
      if (line.get().startsWith(prefix)) {
        return line.get().substring(prefix.length());
      }
    }
    throw failure("ended before it printed '" + prefix + "'");
  }

  void tell(String line) throws IOException {
    process.getOutputStream().write((line + "\n").getBytes(StandardCharsets.UTF_8));
    process.getOutputStream().flush();
  }

  /** Sends SIGKILL, and waits for the end. */
  void kill() {
    process.destroyForcibly().onExit().join();
  }

  long pid() {
    return process.pid();
  }

  String log() throws IOException {
    return new String(Files.readAllBytes(log), StandardCharsets.UTF_8);
  }

  private List<String> finish() throws Exception {
    List<String> output = new ArrayList<>();
    for (Optional<String> line = nextLine(); line.isPresent(); line = nextLine()) {
      output.add(line.get());
    }
    if (process.waitFor() != 0) {
      throw failure("exited with " + process.exitValue() + "\n" + String.join("\n", output));
    }
    Files.delete(log);
    return output;
  }

  private Optional<String> nextLine() throws Exception {
    Optional<String> line = lines.poll(2 * Settings.PATIENCE, TimeUnit.MILLISECONDS);
    if (line == null) {
      kill();
      throw failure("fell silent");
    }
    return line;
  }

  private void readOutput() {
    try {
      process.inputReader(StandardCharsets.UTF_8).lines().map(Optional::of).forEach(lines::add);
    } catch (UncheckedIOException killed) {
      // A kill closes the stream under its reader.
    } finally {
      lines.add(Optional.empty());
    }
  }

  private IOException failure(String what) throws IOException {
    return new IOException(name + " " + what + "\n" + log());
  }
}
