//! No expression or body can panic, overflow the stack, or run away with time or memory.

use aq_expr::ext::{to_diagnosis, to_jsonpath};
use aq_expr::{Expression, Rule, Subject};
use aq_model::{Body, ErrorKind, Limits, Message, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Openings and closings that nest around `TRUE`, one for each way in which the code recurses.
const NESTINGS: &[(&str, &str)] = &[
    ("(", ")"),
    ("NOT ", ""),
    ("NOT (", ")"),
    ("a OR b AND (", ")"),
    ("(", ") AND a OR b"),
    ("a = -(", ")"),
    ("a IN (1, (", "))"),
    ("a LIKE (", ")"),
    ("a BETWEEN 1 AND (", ")"),
    ("upper(", ")"),
    ("replace(", ", 'a')"),
    ("decode(1, ", ", 1)"),
    ("greatest(1, ", ")"),
    ("concat(1, ", ")"),
    ("CASE WHEN ", " THEN TRUE END"),
    ("CASE 1 WHEN ", " THEN TRUE END"),
    ("CASE ", " WHEN 1 THEN TRUE END"),
    ("a OR b AND c = 1 + 2 * upper(", ")"),
    ("(", ") * 2 + 1 = c AND b OR a"),
];

fn nested((open, close): (&str, &str), depth: usize) -> String {
    format!("{}TRUE{}", open.repeat(depth), close.repeat(depth))
}

fn unlimited() -> Limits {
    let mut limits = Limits::default();
    (limits.expression_bytes, limits.expression_depth) = (usize::MAX, usize::MAX);
    limits
}

fn evaluate(source: &str, message: &Message) -> Result<String> {
    Expression::parse(source, &unlimited())?.evaluate_json(&Subject::new(message))
}

/// Leaves a quarter of the usual 2 MiB to the caller's own frames.
fn on_a_small_stack(test: fn()) {
    let thread = std::thread::Builder::new().stack_size(1536 << 10).spawn(test);
    assert!(thread.expect("a thread").join().is_ok());
}

#[test]
fn the_limits_are_exact_and_named() {
    let limits = Limits::default();
    let assert_limit = |within: String, past: String, name| {
        Rule::parse(&within, &limits).unwrap();
        let error = Rule::parse(&past, &limits).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert!(error.to_string().contains(name), "{error}");
        Rule::parse(&past, &unlimited()).unwrap();
    };
    assert_limit(" ".repeat(64 << 10), " ".repeat((64 << 10) + 1), "expression_bytes");
    for &nesting in &NESTINGS[..5] {
        assert_limit(nested(nesting, 200), nested(nesting, 201), "expression_depth");
    }
    let path = |steps| format!("user_data{}", ".a".repeat(steps));
    assert_limit(path(200), path(201), "expression_depth");
}

#[test]
fn nesting_is_refused_before_it_can_overflow_the_stack() {
    on_a_small_stack(|| {
        let message = Message::empty();
        for &nesting in NESTINGS {
            let parse = |depth| Rule::parse(&nested(nesting, depth), &unlimited());
            assert_eq!(parse(20_000).unwrap_err().kind(), ErrorKind::LimitExceeded);
            let depths: Vec<_> = (0..1000).collect();
            let deepest = depths.partition_point(|&depth| parse(depth).is_ok()) - 1;
            assert!(deepest >= 100, "{nesting:?} nests only {deepest} deep");
            let rule = parse(deepest).unwrap();
            rule.matches(&Subject::new(&message));
            to_jsonpath(&rule);
            to_diagnosis(&rule);
            rule.why_unknown(&Subject::new(&message));
        }
    });
}

#[test]
fn long_chains_and_deep_bodies_need_no_stack() {
    on_a_small_stack(|| {
        let deep = format!("[{}{},5]", "[".repeat(200_000), "]".repeat(200_000));
        let message = Message::new(Body::json_text(deep).unwrap());
        for (source, expected) in [
            ("FALSE OR ".repeat(50_000) + "TRUE", "true"),
            ("TRUE AND ".repeat(50_000) + "FALSE", "false"),
            ("1 + ".repeat(50_000) + "1", "50001"),
            (format!("length({}'')", "'ab' || ".repeat(50_000)), "100000"),
            ("source.user_data[1]".to_owned(), "5"),
        ] {
            assert_eq!(evaluate(&source, &message).unwrap(), expected);
        }
    });
}

#[test]
fn runaway_work_is_an_error() {
    let message = Message::text("a".repeat(1 << 20));
    let growth = format!(", 'a', '{}')", "a".repeat(1000));
    for (source, cause) in [
        ("1e999999999 + 1".to_owned(), "1000 digits"),
        ("round(1e-999999999)".to_owned(), "1000 digits"),
        ("power(1.1, 9223372036854775807)".to_owned(), "1000 digits"),
        ("1e900 * ".repeat(100) + "1", "1000 digits"),
        (format!("{}'a'{}", "replace(".repeat(50), growth.repeat(50)), "256 MiB"),
        ("lpad('a', 9223372036854775807)".to_owned(), "256 MiB"),
        ("source.user_data || ".repeat(300) + "''", "256 MiB"),
        (format!("source.user_data LIKE '%{}b%'", "a_".repeat(10_000)), "256 MiB"),
        ("'a' LIKE source.user_data".to_owned(), "LIKE pattern"),
    ] {
        let error = evaluate(&source, &message).unwrap_err();
        assert!(error.to_string().contains(cause), "{source:.60}: {error}");
    }
    let backtracking_trap = format!("source.user_data LIKE '{}b'", "%a".repeat(5000));
    assert_eq!(evaluate(&backtracking_trap, &message).unwrap(), "false");
}

#[test]
fn decoded_strings_count_only_while_they_are_held() {
    let message = Message::json(&("a".repeat(1 << 20) + "\n")).unwrap();
    let all_at_once = nested(("greatest(source.user_data, ", ")"), 300);
    assert!(evaluate(&all_at_once, &message).unwrap_err().to_string().contains("256 MiB"));
    let in_turn = "source.user_data = '' OR ".repeat(300) + "TRUE";
    assert_eq!(evaluate(&in_turn, &message).unwrap(), "true");
}

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "a", "é", "tab", "user_data", "properties", ".", "[", "]", "(", ")", ",", "'", "'é'", "\"", "0",
    "1e", "0x", "-", "+", "*", "/", "||", "=", "<", " ", " NOT ", " AND ", " IN ", " LIKE ", " IS ",
    " NULL ", " ESCAPE ", " BETWEEN ", "CASE ", " WHEN ", " THEN ", " END", "trim(", " FROM ", "DATE",
];
#[rustfmt::skip]
const FUNCTIONS: &[&str] = &[
    "substr", "substring", "instr", "lpad", "rpad", "trim", "replace", "round", "trunc", "mod",
    "power", "decode", "greatest",
];
#[rustfmt::skip]
const ARGUMENTS: &[&str] = &[
    "''", "'é😀é'", "'é'", "0", "1", "2", "-1", "-3", "0.5", "9223372036854775807",
    "-9223372036854775808", "1e999", "1e-999", "1e999999999",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_text_parses_or_is_refused_at_a_position_in_it(tokens in vec(select(TOKENS), 0..8)) {
        let source = tokens.concat();
        for parse in [Rule::parse, Rule::parse_condition, Rule::parse_selector] {
            if let Err(error) = parse(&source, &Limits::default()) {
                let positions = 1..=source.chars().count() + 1;
                prop_assert!(error.position().is_some_and(|at| positions.contains(&at)));
            }
        }
    }

    #[test]
    fn any_call_gives_json_or_an_error(
        function in select(FUNCTIONS),
        arguments in vec(select(ARGUMENTS), 2..5),
    ) {
        if let Ok(json) = evaluate(&format!("{function}({})", arguments.join(", ")), &Message::empty()) {
            prop_assert!(Body::json_text(json).is_ok());
        }
    }
}
