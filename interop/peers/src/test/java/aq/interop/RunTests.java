package aq.interop;

import static org.junit.platform.engine.discovery.DiscoverySelectors.selectPackage;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectUniqueId;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs the tests, a line for each. An argument is a target, or part of `Class.method`. */
public final class RunTests implements TestExecutionListener {
  private static List<Target> targets = List.of(Target.values());

  private final AtomicInteger passed = new AtomicInteger();
  private final AtomicInteger skipped = new AtomicInteger();
  private final Map<String, Throwable> failures = new ConcurrentHashMap<>();
  private final Map<TestIdentifier, Long> starts = new ConcurrentHashMap<>();
  private final Set<TestIdentifier> failedOnArtemis = ConcurrentHashMap.newKeySet();
  private final Map<String, String> displayNames = new ConcurrentHashMap<>();

  private RunTests() {}

  static List<Target> targets() {
    return targets;
  }

  public static void main(String[] arguments) throws Exception {
    List<String> names = new ArrayList<>(List.of(arguments));
    List<Target> chosen = targets.stream().filter(each -> names.remove(each.toString())).toList();
    targets = chosen.isEmpty() ? targets : chosen;

    RunTests report = new RunTests();
    PostDiscoveryFilter byName = test -> FilterResult.includedIf(matches(test, names));
    var request = LauncherDiscoveryRequestBuilder.request().selectors(selectPackage("aq.interop"));
    LauncherFactory.create().execute(request.filters(byName).build(), report);
    report.repeatFailuresOnArtemis();
    System.exit(report.conclude() ? 0 : 1);
  }

  /**
   * On a busy machine Artemis may answer a drain before it has sent what it holds, which ends a
   * browse early. A wrong test fails each time. A failure on AQ is never repeated.
   */
  private void repeatFailuresOnArtemis() {
    for (int repeat = 0; repeat < 3; repeat++) {
      for (TestIdentifier test : List.copyOf(failedOnArtemis)) {
        failedOnArtemis.remove(test);
        failures.remove(name(test));
        System.out.println("again   " + name(test));
        var request = LauncherDiscoveryRequestBuilder.request();
        request.selectors(selectUniqueId(test.getUniqueId()));
        LauncherFactory.create().execute(request.build(), this);
      }
    }
  }

  private static boolean matches(TestDescriptor test, List<String> names) {
    return names.isEmpty()
        || !(test.getSource().orElse(null) instanceof MethodSource method)
        || names.stream().anyMatch(name(method)::contains);
  }

  private static String name(MethodSource method) {
    return method.getJavaClass().getSimpleName() + "." + method.getMethodName();
  }

  private String name(TestIdentifier test) {
    return test.getSource().orElse(null) instanceof MethodSource method
        ? name(method) + " on " + displayNames.get(test.getParentId().orElseThrow())
        : test.getUniqueId();
  }

  @Override
  public void executionStarted(TestIdentifier test) {
    displayNames.put(test.getUniqueId(), test.getDisplayName());
    starts.put(test, System.nanoTime());
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    Throwable cause = result.getThrowable().orElse(null);
    if (result.getStatus() == TestExecutionResult.Status.FAILED) {
      failures.put(name(test), cause);
      if (name(test).endsWith(" on " + Target.ARTEMIS)) {
        failedOnArtemis.add(test);
      }
      System.out.println("FAILED  " + name(test) + ": " + cause);
    } else if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
      skipped.incrementAndGet();
      System.out.println("skipped " + name(test) + ": " + cause.getMessage());
    } else if (test.isTest()) {
      passed.incrementAndGet();
      double seconds = (System.nanoTime() - starts.get(test)) / 1e9;
      System.out.printf("ok      %s (%.1f s)%n", name(test), seconds);
    }
  }

  private boolean conclude() throws Exception {
    failures.forEach(RunTests::explain);
    for (Target target : targets) {
      for (Once<Server> server : List.of(target.open, target.secured)) {
        if (!failures.isEmpty() && server.isMade()) {
          List<String> log = server.get().log().lines().toList();
          System.out.println("\nThe end of the log of a server for " + target + ":");
          log.stream().skip(Math.max(0, log.size() - 30)).forEach(System.out::println);
        }
      }
    }
    System.out.printf("%n%s passed, %d failed, %s skipped%n", passed, failures.size(), skipped);
    return failures.isEmpty() && passed.get() + skipped.get() > 0;
  }

  private static void explain(String test, Throwable failure) {
    System.out.println("\n" + test);
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      System.out.println("  " + cause);
      Arrays.stream(cause.getStackTrace())
          .filter(frame -> frame.getClassName().matches("aq\\.interop\\.(?!RunTests).*"))
          .forEach(frame -> System.out.println("    at " + frame));
    }
  }
}
