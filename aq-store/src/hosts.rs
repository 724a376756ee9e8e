use std::sync::LazyLock;

/// Makes one URL for each host of `scheme://user@first:1,second:2/path`, which no URL parser takes
/// whole. Any other text comes back as it is.
pub fn one_url_per_host(url: &str) -> Vec<String> {
    let Some((_, rest)) = url.split_once("://") else { return vec![url.to_owned()] };
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let hosts = authority.rsplit('@').next().unwrap_or(authority);
    let before = &url[..url.len() - after.len() - hosts.len()];
    hosts.split(',').map(|host| format!("{before}{host}{after}")).collect()
}

/// The name of this machine.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| whoami::hostname().unwrap_or_default());
    &NAME
}

#[cfg(test)]
mod tests {
    use super::one_url_per_host;

    #[test]
    fn only_a_comma_between_hosts_splits() {
        for (url, each) in [
            ("p://u:a,b@one:1,[::1]:2/d,e", &["p://u:a,b@one:1/d,e", "p://u:a,b@[::1]:2/d,e"][..]),
            ("p://one,two?x=a,b@c", &["p://one?x=a,b@c", "p://two?x=a,b@c"]),
            ("p://u:a,b@é", &["p://u:a,b@é"]),
            ("sqlite:a,b.db", &["sqlite:a,b.db"]),
            ("", &[""]),
        ] {
            assert_eq!(one_url_per_host(url), each);
        }
    }
}
