/// Makes two tests of each function that takes a [`Db`](crate::harness::Db).
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(&crate::harness::Db::sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            fn postgres() {
                super::$name(&crate::harness::Db::postgres());
            }
        }
    )*};
}
