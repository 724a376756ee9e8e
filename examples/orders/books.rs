//! The shop's own tables. A real application has one database, and needs no trait for this.

use sqlx::{PgConnection, Result, SqliteConnection, query, query_as, raw_sql};

use crate::Order;

pub(crate) trait Books: Send + 'static {
    async fn start_afresh(&mut self) -> Result<()>;
    async fn record_order(&mut self, order: &Order) -> Result<()>;
    fn record_shipment(
        &mut self,
        order: &Order,
        currency: &str,
    ) -> impl Future<Output = Result<()>> + Send;
    async fn counts(&mut self) -> Result<(i64, i64)>;
}

const TABLES: &str = "
    DROP TABLE IF EXISTS example_order;
    DROP TABLE IF EXISTS example_shipment;
    CREATE TABLE example_order (id BIGINT PRIMARY KEY, item TEXT, price DOUBLE PRECISION);
    CREATE TABLE example_shipment (id BIGINT PRIMARY KEY, price DOUBLE PRECISION, currency TEXT)";

macro_rules! books_on {
    ($connection:ty) => {
        impl Books for $connection {
            async fn start_afresh(&mut self) -> Result<()> {
                raw_sql(TABLES).execute(self).await.map(drop)
            }

            async fn record_order(&mut self, order: &Order) -> Result<()> {
                let insert = query("INSERT INTO example_order VALUES ($1, $2, $3)");
                insert
                    .bind(order.id)
                    .bind(&order.item)
                    .bind(order.price)
                    .execute(self)
                    .await
                    .map(drop)
            }

            async fn record_shipment(&mut self, order: &Order, currency: &str) -> Result<()> {
                let insert = query("INSERT INTO example_shipment VALUES ($1, $2, $3)");
                insert.bind(order.id).bind(order.price).bind(currency).execute(self).await.map(drop)
            }

            async fn counts(&mut self) -> Result<(i64, i64)> {
                let counts =
                    "SELECT count(*), (SELECT count(*) FROM example_shipment) FROM example_order";
                query_as(counts).fetch_one(self).await
            }
        }
    };
}

books_on!(SqliteConnection);
books_on!(PgConnection);
