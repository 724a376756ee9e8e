//! The users of the network servers.

use std::net::{IpAddr, Ipv4Addr};

use aq_core::Privilege::{Dequeue, Enqueue, Manage};
use aq_core::{Authenticator, Grant};

use crate::support::*;

pub(super) async fn a_login_holds_until_its_password_or_its_user_goes(db: &Db) -> Verdict {
    let admin = db.admin();
    admin.add_user("Shop", "first").await?;
    fails(admin.add_user("shop", "other").await, AlreadyExists);
    fails(admin.add_user("till", "").await, InvalidInput);
    let door = Authenticator::new(&*db.client().await?);
    let first = door.log_in("SHOP", "first").await?;
    assert_eq!(first.name(), Some("Shop"));
    for (name, password) in [("shop", "First"), ("till", "first"), ("", "")] {
        fails(door.log_in(name, password).await, PermissionDenied);
    }

    admin.add_user("till", "first").await?;
    door.log_in("till", "first").await?;

    admin.set_password("shop", "second").await?;
    until(true, async || Ok(first.rights().await.is_err())).await?;
    fails(door.log_in("shop", "first").await, PermissionDenied);
    let second = door.log_in("shop", "second").await?;
    admin.remove_user("shop").await?;
    until(true, async || Ok(second.rights().await.is_err())).await?;
    fails(admin.remove_user("shop").await, NotFound);
    Ok(())
}

pub(super) async fn a_user_may_do_only_what_it_was_granted(db: &Db) -> Verdict {
    let admin = db.admin();
    db.jobs(jobs()).await?;
    admin.add_user("shop", "secret").await?;
    admin.grant_user(Grant::on_queue(Enqueue, "JOBS", "shop")).await?;
    fails(admin.grant_user(Grant::on_queue(Enqueue, "news", "shop")).await, NotFound);
    fails(admin.grant_user(Grant::on_queue(Manage, "jobs", "shop")).await, InvalidInput);
    assert_eq!(admin.users().await?[0].grants, [Grant::on_queue(Enqueue, "jobs", "shop")]);

    let shop = Authenticator::new(&*db.client().await?).log_in("shop", "secret").await?;
    shop.require(Enqueue, "Jobs").await?;
    fails(shop.require(Dequeue, "jobs").await, PermissionDenied);
    fails(shop.require_manage().await, PermissionDenied);
    assert!(shop.rights().await?.sees("jobs") && !shop.rights().await?.sees("news"));

    admin.force_drop_queue("jobs").await?;
    db.jobs(jobs()).await?;
    until(true, async || Ok(shop.require(Enqueue, "jobs").await.is_err())).await?;
    admin.grant_user(Grant::on_any_queue(Manage, "shop")).await?;
    shop.require(Dequeue, "jobs").await?;
    admin.revoke_user(Grant::on_any_queue(Manage, "shop")).await?;
    assert_eq!(admin.users().await?[0].grants, []);
    Ok(())
}

pub(super) async fn only_the_token_lets_in_and_only_until_there_is_a_user(db: &Db) -> Verdict {
    let (near, far) = (IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from([192, 0, 2, 1]));
    let door = Authenticator::new(&*db.client().await?);
    fails(door.anonymous(near).await, PermissionDenied);
    fails(door.log_in("", "").await, PermissionDenied);
    let holder = door.log_in("anybody", door.token()).await?;
    holder.require_manage().await?;

    db.admin().add_user("shop", "secret").await?;
    let shop = door.log_in("shop", "secret").await?;
    fails(holder.require_manage().await, PermissionDenied);

    db.admin().remove_user("shop").await?;
    until(true, async || Ok(shop.rights().await.is_err())).await?;
    fails(door.log_in("anybody", door.token()).await, PermissionDenied);
    fails(door.anonymous(near).await, PermissionDenied);
    door.allow_anonymous().anonymous(far).await?.require_manage().await?;
    Ok(())
}

pub(super) async fn wrong_passwords_use_up_only_their_own_network_s_logins(db: &Db) -> Verdict {
    let door = Authenticator::new(&*db.client().await?);
    let from = |address: &str| {
        address.parse::<IpAddr>().map(|peer| door.for_peer(peer)).expect("an address")
    };
    let (guesser, neighbour) = (from("2001:db8::1"), from("2001:db8::2"));
    let mut guesses = 0;
    loop {
        guesses += 1;
        assert!(guesses < 1000, "the guessing was never stopped");
        assert!(guesser.log_in("ann", &guesses.to_string()).await.is_err());
        if neighbour.log_in("ann", door.token()).await.is_err_and(|e| e.kind() == FlowControl) {
            break;
        }
    }
    assert!(guesses >= 10, "{guesses}");
    from("2001:db8:0:1::1").log_in("ann", door.token()).await?;
    Ok(())
}
