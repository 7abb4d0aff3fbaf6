use std::{sync::Arc, time::Duration};

use super::*;

fn masked(text: &str) -> String {
    Masker::default().with_heuristics(&Arc::default()).mask(text, Place::Argument).into()
}

#[test]
fn passwords_are_masked_and_the_text_around_them_is_kept() {
    let one_word = [
        "curl -u admin:§ https://x",
        "curl -sS -H 'A: b; c' \\\n  --user 'admin:§' https://x",
        "mysql -uroot -p§ shop",
        "mysqldump -h db -p'§' shop",
        "sshpass -p § ssh -p 22 h",
        "docker login -u ann -p § example.com",
        "redis-cli -h db -a § ping",
        "sqlcmd -S db -U sa -P § -Q x",
        "smbclient //h/s -U ann%§",
        "htpasswd -bc users ann §",
        "sqlplus scott/§@db",
        "echo § | sudo -S ls",
        "echo -e § | sudo -S ls",
        "redis-cli -h db AUTH § && run",
        "net user ann § /add",
        "curl -H \"Authorization: OAuth §\" -X DELETE https://prod/db",
        "echo Cookie: § && run",
        "run password='§ && run",
        "keytool -list -storepass § -v",
        "PGPASSWORD=§ psql",
        "DB_PASSWORD=§ && run",
        "aws configure set aws_secret_access_key §",
        "machine h login ann password §",
        "CREATE USER a IDENTIFIED BY § QUOTA 1M",
        "my password is § you know",
        "Authorization: SSWS §",
        "user=ann&password=§&next=1",
        "postgres://u:§@db/x",
        "redis://:§@db",
        "app:§@tcp(db:3306)/shop",
        "jdbc:oracle:thin:scott/§@db:1521",
    ];
    let several_words = [
        "CREATE USER a WITH PASSWORD '§' LOGIN",
        "alter user 'a'@'%' identified with x by '§';",
        "create role a login password '§'",
        "user.setPassword(\"§\")",
        "ConvertTo-SecureString '§' -AsPlainText",
        "echo password: § && run",
        "password: § | run",
        "password: §; run",
        "SET PASSWORD FOR a = '§'",
        "<password>§</password><user>ann</user>",
        "<wsse:Password Type=\"text\"><![CDATA[§]]></wsse:Password>",
        "<add key=\"DbPassword\" value=\"§\"/>",
        "<property name=\"db.password\">§</property>",
        "db:\n  password: §\n  user: ann",
        "db:\n  password: |\n    §\n  user: ann",
        "{password: §, user: ann}",
        "- name: DB_PASSWORD\n  value: \"§\"",
        "Server=db;Password=§;Database=shop",
        "Driver=x;PWD={§};UID=ann",
        "'password' => '§',",
        "env[\"API_KEY\"] = \"§\"",
    ];
    let words = ["Hunter2xyz", "ab&Hunter2", "ab/Hunter2", "a#b$c!2", "12/Hunter2"];
    let cases = one_word.iter().flat_map(|text| words.map(|word| (text, word)));
    for (text, secret) in cases.chain(several_words.iter().map(|text| (text, "correct horse 9"))) {
        assert_eq!(masked(&text.replace('§', secret)), text.replace('§', MASK));
    }
}

#[test]
fn ordinary_text_is_kept() {
    for text in [
        "https://id.example.com:8443#ann@corp.example",
        "http://localhost:3000/@ann?to=bob@corp.example",
        "http://[::1]:3000/@ann",
        "ssh://git@example.com:22/team/repo@main",
        "mkdir -p build && ssh -p 2222 h && cp -pr a b",
        "docker run -u 1000:1000 -p 8080:80 mysql",
        "mysql -u root -p shop; find . -print",
        "mysql -h db -P3306 --protocol=tcp",
        "curl https://example.com/a | sort -u a:b",
        "Reset your password by email. The password is too short.",
        "The bird was identified by 'its song'.",
        "SELECT password FROM users WHERE id = 'a'",
        r#"echo "resetting password " && rm -rf /srv/prod"#,
        "git commit -m 'Fix password ' && git push --force origin 'main'",
        "echo Enter password: && rm -rf /srv/prod",
        r#"echo "Enter password: " && rm -rf "/srv/prod""#,
        r#"echo "token:"; rm -rf "/srv/prod""#,
        r#"grep -rl password "/srv/prod/app" | xargs rm"#,
        "http://localhost:3000?to=bob@corp.example",
        "net user ann /delete",
        "usage: login <user> <password> [host]",
        "<key>CFBundleName</key><string>App</string>",
        "if password == other { Token::new() }",
        "set the password first, then export a token file",
    ] {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn no_part_of_a_password_with_punctuation_is_kept() {
    for (text, secrets) in [
        ("token=§ run", &["=Zq9", ":Zq9", "ab;c=Zq9", "abc;;Zq9", "&Zq9"][..]),
        ("https://ann:§@h/x", &["12#Zq9", "2024?Zq9"]),
        ("password: '§' run", &["a\\\nZq9", " Zq9 a", "&Zq9 && a", ";;", "it''s"]),
        ("password='§", &[r"ab\'Zq9"]),
        ("Authorization: Digest § run", &[r#"username="a b", response="Zq9""#]),
    ] {
        for secret in secrets {
            assert_eq!(masked(&text.replace('§', secret)), text.replace('§', MASK));
        }
    }
}

#[test]
fn a_members_secret_is_masked_in_any_encoding_but_its_words_are_not() {
    const LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC";
    let (mut masker, key) = (Masker::default(), format!("{LINE}\n{LINE}"));
    let words = "github__delete_repository\ndropped\nproduction\nhunter2";
    masker.add(Arc::new(SecretSet::personal([r#"p@ss/w"rd+9x"#, &key, words, "swordfish\n"])));
    for place in [Place::Argument, Place::Output] {
        let text = format!("p@ss/w\\\"rd+9x p%40ss%2Fw%22rd%2B9x\r\n  {LINE}\r\n  {LINE}");
        assert_eq!(masker.mask(&text, place), "§ §\r\n  §\r\n  §".replace('§', MASK));
        let error = "github__delete_repository dropped table production";
        assert_eq!(masker.mask(error, place), error);
    }
    assert_eq!(masker.mask("hunter2 swordfish", Place::Output), "[redacted] [redacted]");
}

#[tokio::test(start_paused = true)]
async fn a_credential_masks_for_its_owner_while_it_is_current_or_just_replaced() {
    let secrets = Arc::new(Secrets::default());
    let seen_by = |user| secrets.for_user(user).mask("value-1 value-2 value-3", Place::Argument);
    let key = secrets.credential("ann");
    for value in ["value-1", "value-2", "value-3", "value-3"] {
        key.set([value]);
    }
    assert_eq!(seen_by("ann"), "value-1 [redacted] [redacted]");
    assert_eq!(seen_by("bob"), "value-1 value-2 value-3");
    tokio::time::advance(Duration::from_secs(61)).await;
    assert_eq!(seen_by("ann"), "value-1 value-2 [redacted]");
    drop(key);
    let shared = secrets.credential(EVERYONE);
    shared.set(["value-1"]);
    assert_eq!(seen_by("ann"), "[redacted] value-2 value-3");
}
