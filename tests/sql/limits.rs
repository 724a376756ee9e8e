//! The limits that a session's settings change.

on_postgres! {
    async fn properties_may_have_a_mebibyte_unless_the_setting_says_otherwise(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q')").await;
        let send = |bytes: usize| format!(
            "SELECT aq.enqueue('q', 'x', properties => jsonb_build_object('p', repeat('x', {bytes} - 1)))");
        sql.run(&send(1 << 20)).await;
        sql.refuses(&send((1 << 20) + 1), "limit of 1048576 (the setting aq.max_property_bytes)").await;
        sql.run("SET aq.max_property_bytes = 1048577").await;
        sql.run(&send((1 << 20) + 1)).await;
        sql.gives("SELECT count(*) FROM aq.messages", &["2"]).await;
    }

    async fn one_setting_limits_recipients_and_subscribers(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q', multi_consumer => true)").await;
        let send = |count: usize| format!(
            "SELECT aq.enqueue('q', 'x', recipients => ARRAY(SELECT 'r' || generate_series(1, {count})))");
        sql.refuses(&send(10_001), "limit of 10000 (the setting aq.max_subscribers)").await;

        sql.run("SET aq.max_subscribers = 2").await;
        sql.run(&send(2)).await;
        sql.refuses(&send(3), "54000: ").await;
        sql.run("SELECT aq.add_subscriber('q', 'a'), aq.add_subscriber('q', 'b')").await;
        let third = "SELECT aq.add_subscriber('q', 'c')";
        sql.refuses(third, "subscribers is 3, past the limit of 2 (the setting aq.max_subscribers)").await;
        sql.run("RESET aq.max_subscribers").await;
        sql.run(third).await;
    }
}
