// The answers of the API, as far as the console reads them.

type Child = Node | string | number | null | undefined | false | Child[];
type Params = Record<string, string | number | boolean | null | undefined>;
type Tone = "good" | "warn" | "bad" | "info" | "plain";

interface Session { user: string | null; manages: boolean; subscribers: { queue: string; name: string }[]; version: string }

/** What a page is given. The signal is aborted when the page is left. */
interface Visit { session: Session; path: string[]; params: URLSearchParams; signal: AbortSignal }

interface Counts {
  ready: number; waiting: number; in_flight: number; processed: number; dead: number;
  enqueued: number; dequeued: number; oldest_ready_age: number | null;
}
interface RoutingCounts {
  unrouted_dropped: number; unrouted_refused: number; rule_errors: number; rule_mismatches: number;
  last_unrouted_at: string | null; last_unrouted: string | null;
  last_rule_error_at: string | null; last_rule_error: string | null;
  last_rule_mismatch_at: string | null; last_rule_mismatch: string | null;
}
interface Rates { enqueue_rate: number | null; dequeue_rate: number | null }
interface QueueTraits {
  name: string; multi_consumer: boolean; exception: boolean; enqueue_enabled: boolean; dequeue_enabled: boolean;
  node?: string; retrying: number; dead_letters: number; may: { enqueue: boolean; dequeue: boolean; manage: boolean };
}
interface UnreachableQueue { name: string; node: string; cause: string }
interface Overview { queues: QueueRow[]; unreachable: UnreachableQueue[] }
interface QueueRow extends QueueTraits, Counts, Rates {
  live_consumers: number; unrouted_dropped: number; unrouted_refused: number; rule_errors: number;
}
interface Queue extends QueueTraits, Counts, RoutingCounts {
  table: string; payload: string; sort_order: string; group_by_transaction: boolean;
  retention: number | "forever"; exception_queue: string | null; rate_limit: string | null; max_in_flight: number | null;
  comment: string | null; subscribers: (Counts & RoutingCounts & { name: string; retrying: number })[]; live_consumers: LiveConsumer[];
}
interface Point extends Counts, Rates { at: string }
interface Subscriber {
  queue: string; name: string; transform: string | null; forward_to: string | null;
  rule: string | null; selector: string | null; rate_limit: string | null; max_in_flight: number | null;
}
interface LiveConsumer {
  consumer: string | null; host: string; pid: number; program: string; role: string | null;
  since: string | null; instances: number; labels: string[]; held: number;
}
interface Cause {
  original_queue: string; consumer: string | null; dead_reason: string | null;
  error_pattern: string | null; example: string | null; varies: boolean; count: number; most_attempts: number;
  first_enqueued_at: string; last_enqueued_at: string; next_due_at: string | null; shown: string | null;
}
interface Origin { original_queue: string; count: number; shown: string | null }
/** `shown` holds a purge or a redrive to the dead letters that were counted beside it. */
interface Causes {
  count: number; shown: string | null; total_groups: number; next_offset: number | null; origins: Origin[]; groups: Cause[];
}
interface Finding {
  kind: string; severity: string; queue: string | null; consumer: string | null; problem: string; advice: string;
}
/** `body` and `properties` are JSON text, so that their numbers stay exact. */
interface Content {
  body: string; body_encoding?: string; body_type: string; type_name: string | null; priority: number;
  correlation: string | null; properties: string; property_types?: Record<string, string>;
  message_type: string | null; reply_to: string | null; group_key: string | null; sender: string | null;
  buffered: boolean; delay: number; deliver_at: string | null; expiration: number | null;
}
interface Message extends Content {
  id: string; attempts: number; queue: string; consumer: string | null; state: string; enqueued_at: string;
  enqueued_by: string | null; dequeued_at: string | null; last_error: string | null;
  dead_reason: string | null; original_queue: string | null; due_at: string; errors: AttemptError[];
  content_is: "stored" | "transformed" | "withheld"; transformed: Content | null; transform_error: string | null;
}
interface Copy {
  id: string; queue: string; consumer: string | null; state: string; correlation: string | null; attempts: number;
  enqueued_at: string; due_at: string | null; dequeued_at: string | null; last_error: string | null; errors: AttemptError[];
  dead_reason: string | null; original_queue: string | null; forward_to: string | null; forwarded_from: string | null;
}
interface AttemptError { attempt: number; at: string; error: string }
interface MessagePage { messages: Message[]; next_offset: number | null; total: number | null; timed_out: boolean }
/** The counts are null while the queue's node is down. */
interface Progress {
  last_success_at: string | null; failures: number | null; last_error_at: string | null; last_error: string | null;
}
interface Propagation extends Progress {
  queue: string; subscriber: string; forward_to: string; state: string; forwarded: number | null; pending: number | null;
  lag: number | null; retrying: number | null; dead: number | null; next_window: string | null;
}
interface Source extends Progress {
  name: string; from: string; to: string; rejects: string; transform: string | null; state: string;
  received: number | null; repeats: number | null; rejected: number | null; skipped: number | null;
  lost: number | null; last_loss_at: string | null; last_loss: string | null;
}
interface Schedule {
  queue: string | null; link: string | null; enabled: boolean; start: string | null;
  window: number | null; every: number | null; latency: number;
}
interface Link { name: string; address: string }
interface Registration extends Progress {
  name: string; queue: string; consumer: string | null; event: string; kind: string; address: string;
  attended: boolean | null; sent: number | null; paused_until: string | null;
}
interface Recurring {
  name: string; queue: string; cron: string; time_zone: string; catch_up: string;
  last_tick: string | null; next_tick: string | null; held: boolean; error: string | null; message: Content;
}
interface Transform { name: string; steps: string[] }

interface Column<Row> {
  title: string;
  cell(row: Row): Child;
  /** Classes of the cells: `number`, `wide` or `optional`, which a phone leaves out. */
  style?: string;
  /** The name by which it is sorted, if it can be. */
  key?: string;
}
interface Series { name: string; tone: Tone; value(point: Point): number | null }
interface RouteNode {
  kind: "source" | "queue" | "subscriber" | "transform" | "link" | "remote" | "more";
  name: string; detail: string; href?: string; tone?: Tone; children: RouteNode[];
}
