//! The two databases' own tools, and what is in their tables.

use std::path::Path;
use std::process::Stdio;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A dump has no roles, so they are made before it is restored.
const ROLES: &str = "DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{aq_administrator,aq_user}'::text[] LOOP
        BEGIN EXECUTE 'CREATE ROLE ' || name;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END;
    END LOOP; END $$;\n";

const POSTGRES_SCHEMA: &str = "
    WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'aq'::regnamespace)
    SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, reloptions,
                     CASE relkind WHEN 'i' THEN pg_get_indexdef(oid)
                         -- A restore gives aliases to a view's unnamed inner columns.
                         WHEN 'v' THEN regexp_replace(pg_get_viewdef(oid), ' AS [^(),[:space:]]+', '', 'g') END) FROM relation
    UNION ALL SELECT concat_ws(' ', relname, attnum, attname, atttypid::regtype, attnotnull, attcollation::regcollation,
                               (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)))
        FROM relation r JOIN pg_attribute ON attrelid = r.oid WHERE attnum > 0 AND relkind <> 'i' AND NOT attisdropped
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'aq'::regnamespace AND contype <> 'n'
    UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'aq'::regnamespace
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT enum_range(NULL::aq.copy_state)::text
    UNION ALL SELECT sql FROM aq.template";

pub(super) fn is_sqlite(url: &str) -> bool {
    url.starts_with("sqlite:")
}

/// Runs SQL, and gives the one column of text that it selects.
pub(crate) async fn sql(url: &str, sql: &str) -> Vec<String> {
    let sql = AssertSqlSafe(sql.to_owned());
    if is_sqlite(url) {
        let mut connection = SqliteConnection::connect(url).await.unwrap();
        let rows = sqlx::raw_sql(sql).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| sqlx::Row::get(row, 0)).collect()
    } else {
        let mut connection = PgConnection::connect(url).await.unwrap();
        let rows = sqlx::raw_sql(sql).fetch_all(&mut connection).await.unwrap();
        rows.iter().map(|row| sqlx::Row::get(row, 0)).collect()
    }
}

/// Sends as a program without Rust would. The texts have no single quote.
pub(super) async fn enqueue_by_sql(url: &str, queue: &str, payload: &str, properties: &str) {
    let statement = match is_sqlite(url) {
        true => format!(
            "INSERT INTO aq_enqueue (queue, payload, properties) VALUES ('{queue}', '{payload}', '{properties}')"
        ),
        false => {
            format!("SELECT aq.enqueue('{queue}', '{payload}', properties => '{properties}')::text")
        }
    };
    sql(url, &statement).await;
}

/// The definition of each table, index, view, function and trigger.
pub(super) async fn schema(url: &str) -> Vec<String> {
    let on_sqlite = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL";
    sql(url, if is_sqlite(url) { on_sqlite } else { POSTGRES_SCHEMA }).await
}

/// Gives what a program makes of `input`.
pub(crate) async fn pipe(program: impl AsRef<Path>, arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut to_child = child.stdin.take().unwrap();
    let (_, output) =
        tokio::join!(async move { to_child.write_all(input).await }, child.wait_with_output());
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A plain dump, less the lines that only some versions of the server and of psql know.
pub(crate) async fn pg_dump(url: &str) -> String {
    pg_dump_with(url, &["--no-owner"]).await
}

pub(super) async fn pg_dump_with(url: &str, options: &[&str]) -> String {
    // A pg_dump refuses a server that is newer than itself.
    let folder = sql(url, "SELECT setting FROM pg_config WHERE name = 'BINDIR'").await.remove(0);
    let beside_server = Some(Path::new(&folder).join("pg_dump")).filter(|path| path.exists());
    let dump =
        pipe(beside_server.unwrap_or("pg_dump".into()), &[options, &[url]].concat(), b"").await;
    let particular = ["\\restrict ", "\\unrestrict ", "SET transaction_timeout ", "-- Dumped "];
    let dump = String::from_utf8(dump).unwrap();
    dump.split_inclusive('\n')
        .filter(|line| !particular.iter().any(|start| line.starts_with(start)))
        .collect()
}

pub(crate) async fn restore(url: &str, dump: &[u8]) {
    let script = [ROLES.as_bytes(), b"BEGIN;\n", dump, b"COMMIT;\n"].concat();
    pipe("psql", &["-X", "-q", "-v", "ON_ERROR_STOP=1", url], &script).await;
}
