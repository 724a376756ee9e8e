//! Propagation's views and privileges.

use aq::{Aq, ErrorKind, Grant, Link, Privilege, QueueSpec, Schedule, Scope, Secret, Subscriber};
use aq_testkit::Fixture;

use crate::fixtures::{Postgres, Sqlite};
use crate::support::{PATIENCE, Session, connect};

async fn forward(aq: &Aq, link: &str) {
    let admin = aq.admin();
    admin.create_queue(QueueSpec::new("orders").multi_consumer()).await.unwrap();
    admin.add_link(Link::new("far", link)).await.unwrap();
    admin.add_subscriber("orders", Subscriber::new("Out").forward_to("inbox@far")).await.unwrap();
    let schedule = Schedule::new().window(PATIENCE * 180).every(PATIENCE * 360);
    admin.schedule_propagation(Scope::link("far"), schedule).await.unwrap();
    aq.queue("orders").enqueue("a").await.unwrap();
    tokio::spawn(aq.runner().run());
}

#[tokio::test]
async fn the_views_on_sqlite_show_links_schedules_and_progress() {
    let (near, far) = (Sqlite::create().await, Sqlite::create().await);
    let aq = connect(&near.url()).await;
    forward(&aq, &far.url()).await;
    let mut sql = Session::on_sqlite(&near).await;
    sql.gives("SELECT name FROM aq_links", &["far"]).await;
    sql.gives(
        "SELECT link, enabled, window_length, every FROM aq_schedules",
        &["far|1|3600.0|7200.0"],
    )
    .await;
    sql.until("SELECT pending, last_error LIKE '%does not exist%' FROM aq_propagations", "1|1")
        .await;
    connect(&far.url()).await.admin().create_queue("inbox").await.unwrap();
    let progress =
        "SELECT subscriber, target_queue, attended, forwarded, failures FROM aq_propagations";
    sql.until(progress, "Out|inbox|1|1|0").await;
    aq.close().await;
}

on_postgres! {
    async fn a_link_needs_only_the_right_to_enqueue_and_is_hidden_from_users(db) {
        let (aq, mut sql) = db.open().await;
        let (far, role) = (Postgres::create().await, db.role("").await);
        let far_aq = connect(far.url.as_str()).await;
        far_aq.admin().create_queue("inbox").await.unwrap();
        far_aq.admin().grant(Grant::on_queue(Privilege::Dequeue, "inbox", &role.name)).await.unwrap();
        let mut link = role.url.clone();
        link.set_path(&far.name);
        forward(&aq, link.as_str()).await;
        sql.until("SELECT pending, last_error LIKE '%lacks the AQ privilege enqueue%' FROM aq.propagations", "1|t").await;
        far_aq.admin().grant(Grant::on_queue(Privilege::Enqueue, "inbox", &role.name)).await.unwrap();
        let progress = "SELECT subscriber, target_queue, attended, forwarded, failures FROM aq.propagations";
        sql.until(progress, "Out|inbox|t|1|0").await;
        sql.gives("SELECT link, enabled, window_length, every FROM aq.schedules", &["far|t|01:00:00|02:00:00"]).await;
        let address = sql.value("SELECT address FROM aq.links").await;
        assert!(address.ends_with(&far.name) && !address.contains(role.url.password().unwrap()));

        aq.admin().grant(Grant::on_queue(Privilege::Dequeue, "orders", &role.name)).await.unwrap();
        let (user, mut user_sql) = role.open().await;
        user_sql.gives("SELECT name FROM aq.links UNION SELECT link FROM aq.schedules UNION SELECT queue FROM aq.propagations", &[]).await;
        let catalog = user_sql.value("SELECT aq.read_catalog(current_user, NULL)").await;
        assert!(catalog.contains("orders") && !catalog.contains(role.url.password().unwrap()));
        assert_eq!(user.runner().run().await.unwrap_err().kind(), ErrorKind::PermissionDenied);

        // Another sender cannot forge the link's receipt.
        let other = db.role("").await;
        far_aq.admin().grant(Grant::on_queue(Privilege::Enqueue, "inbox", &other.name)).await.unwrap();
        let mut far_sql = Session::Postgres(far.connect().await);
        let receipt = far_sql.value("SELECT format('%s, %L, %s', queue_id, name, version) FROM aq.checkpoint WHERE name <> 'receipt/identity'").await;
        let forging = format!("SET ROLE {}; SELECT aq._put_checkpoint(current_user, {receipt}, 1, '{{}}')", other.name);
        far_sql.refuses(&forging, "42501").await;
        aq.close().await;

        // But it inherits the receipt from a role that may no longer send.
        far_aq.admin().revoke(Grant::on_queue(Privilege::Enqueue, "inbox", &role.name)).await.unwrap();
        far_sql.run(&forging).await;
        far_sql.run("RESET ROLE").await;
        far_sql.gives("SELECT made_by FROM aq.checkpoint WHERE name <> 'receipt/identity'", &[&other.name]).await;
        far_aq.close().await;
        far.destroy().await;
    }

    async fn sql_and_rust_store_the_same_links_and_schedules(db) {
        const STORED: &str = "SELECT category, name, kind, source::jsonb FROM aq.definition ORDER BY 1, 2";
        let (aq, mut sql) = db.open().await;
        let (admin, seconds) = (aq.admin(), std::time::Duration::from_secs);
        sql.run("SELECT aq.create_queue('Orders', true)").await;
        // A link's first URL, and the one that it gets next.
        let urls = [
            ("postgres://hub:p%40s+s@a.invalid:5432,b.invalid/shop?sslmode=require", "postgres://hub@b.invalid/other"),
            ("postgres://hub:secret@a.invalid/shop", "postgres://hub@b.invalid/shop"),
            ("postgres://hub:secret@a.invalid/shop", "postgres://hub@a.invalid/shop?host=b.invalid"),
            ("postgresql://[::1]:6000/shop?user=hub&password=a+b", "postgresql://hub@[::1]:6000/shop"),
            ("amqps://app:secret@a.invalid:5671", "amqps://other@a.invalid:5671"),
            ("kafka://a.invalid:9092,b.invalid:9092", "sqlite:far.db?mode=rw"),
        ];
        sql.run("BEGIN").await;
        for (n, (first, next)) in urls.iter().enumerate() {
            sql.run(&format!("SELECT aq.add_link('L{n}', '{first}'), aq.add_link('m{n}', '{first}'), aq.alter_link('l{n}', '{next}')")).await;
        }
        sql.run("SELECT aq.add_link('env', 'postgres://a.invalid/x', password_env => 'P'), aq.alter_link('env', 'postgres://a.invalid/y'),
                        aq.add_link('env', 'sqlite:ignored', if_not_exists => true), aq.add_link('gone', 'sqlite:gone'),
                        aq.disable_propagation('Orders', 'gone'), aq.remove_link('Gone'),
                        aq.disable_propagation('Orders'), aq.schedule_propagation('orders', start => to_timestamp(9), window_length => 1, every => 2),
                        aq.schedule_propagation('orders', window_length => '1 s', every => '2 s', latency => '3 s'),
                        aq.disable_propagation(link => 'env'), aq.enable_propagation(link => 'env'),
                        aq.schedule_propagation('orders', 'env'), aq.unschedule_propagation('orders', 'env')").await;
        let from_sql = sql.run(&format!("{STORED}; ROLLBACK")).await;

        for (n, (first, next)) in urls.iter().enumerate() {
            for (name, url) in [("L", first), ("m", first), ("l", next)] {
                admin.ensure_link(Link::new(format!("{name}{n}"), *url)).await.unwrap();
            }
        }
        admin.add_link(Link::new("env", "postgres://a.invalid/y").password(Secret::env("P"))).await.unwrap();
        admin.disable_propagation(Scope::queue("Orders")).await.unwrap();
        let schedule = Schedule::new().start(std::time::UNIX_EPOCH + seconds(9)).window(seconds(1)).every(seconds(2));
        admin.schedule_propagation(Scope::queue("orders"), schedule.latency(seconds(3))).await.unwrap();
        assert_eq!(from_sql, sql.run(STORED).await);

        for (call, error) in [
            ("add_link('ENV', 'sqlite:x')", "42710"), ("alter_link('n', 'sqlite:x')", "42704"), ("remove_link('n')", "42704"),
            ("add_link('postgres://u:hush@h', 'n')", "cannot have a colon"), ("add_link('n', 'memory://hush')", "use one of"),
            ("add_link('n', 'hush')", "not of the form"), ("add_link('n', NULL)", "not of the form"),
            ("add_link('n', 'postgres://u:12/hush@h/d')", "stray @"), ("add_link('n', 'postgres://u:12#hush@h/d')", "stray @"),
            ("add_link('n', 'postgres://u:12?hush@h/d')", "stray @"), ("add_link('n', 'postgres://u:hush/d')", "host and port"),
            ("add_link('n', 'postgres://u:hush@h/d', 'P')", "only one of"), ("add_link('n', 'sqlite:x', 'P')", "takes no password"),
            ("schedule_propagation()", "name a queue"), ("schedule_propagation('orders', 'n')", "42704"),
            ("schedule_propagation('orders', window_length => 0)", "cannot be empty"), ("schedule_propagation('orders', every => 1)", "needs a window"),
            ("schedule_propagation('orders', window_length => 2, every => 1)", "cannot repeat"),
            ("disable_propagation('AQ$_Orders_E')", "ORA-24050"), ("unschedule_propagation(link => 'env')", "ORA-24042"),
        ] {
            let said = sql.try_rows(&format!("SELECT aq.{call}")).await.unwrap_err().into_database_error().unwrap();
            let said = format!("{}: {}", said.code().unwrap(), said.message());
            assert!(said.contains(error) && !said.contains("hush"), "{call}: {said}");
        }
    }

    async fn a_runner_forwards_as_sql_has_defined(db) {
        let ((aq, mut sql), far) = (db.open().await, Sqlite::create().await);
        let far_aq = connect(&far.url()).await;
        far_aq.admin().create_queue("inbox").await.unwrap();
        sql.run(&format!(
            "SELECT aq.create_queue('orders', true), aq.create_queue('local', true), aq.add_link('Far', '{}'), aq.add_link('log', 'kafka://a.invalid'),
                    aq.add_subscriber('orders', 'out', forward_to => 'inbox@far'), aq.add_subscriber('orders', 'near', forward_to => 'local:desk'),
                    aq.add_subscriber('orders', 'out', forward_to => 'INBOX@far', if_not_exists => true),
                    aq.disable_propagation(link => 'far'), aq.enqueue('orders', 'a')", far.url())).await;
        let before = sql.run("SELECT settings FROM aq.subscriber ORDER BY name").await;
        for (name, target) in [("out", "inbox@far"), ("near", "local:desk")] {
            aq.admin().ensure_subscriber("orders", Subscriber::new(name).forward_to(target)).await.unwrap();
        }
        assert_eq!(before, sql.run("SELECT settings FROM aq.subscriber ORDER BY name").await);

        tokio::spawn(aq.runner().run());
        let progress = "SELECT string_agg(subscriber || forwarded, ' ' ORDER BY subscriber) FROM aq.propagations";
        sql.until(progress, "near1 out0").await;
        sql.gives("SELECT payload_text FROM aq.dequeue('local', 'desk')", &["a"]).await;
        sql.run("SELECT aq.enable_propagation(link => 'far')").await;
        sql.until(progress, "near1 out1").await;
        assert_eq!(crate::support::drain(&far_aq, "inbox", None).await, ["a"]);

        for (target, error) in [
            ("Orders", "to itself"), ("a b", "ORA-24000"), ("q:", "ORA-24047"), ("q@nowhere", "42704"), ("topic://@log", "is empty"),
            ("a/b@log", "Kafka topic"), ("other@far", "cannot be changed"),
        ] {
            sql.refuses(&format!("SELECT aq.add_subscriber('orders', 'out', forward_to => '{target}', if_not_exists => true)"), error).await;
        }
        sql.refuses("SELECT aq.remove_link('far')", "is used by subscriber").await;
        sql.refuses("SELECT aq.alter_link('far', 'amqp://a.invalid')", "between a database").await;
        sql.refuses("SELECT aq.register('r', 'orders', 'pg_catalog.jsonb_typeof', 'out', 'push')", "is remote").await;
        aq.close().await;
    }
}
