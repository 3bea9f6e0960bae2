//! Properties are read as people write them.

use std::convert::Infallible;

use muster_custom_resource::Properties;
use serde_json::{Value, json};

fn read<T>(value: Value, get: impl Fn(&mut Properties) -> T) -> Result<T, String> {
    let given = json!({ "ServiceToken": "arn", "ServiceTimeout": "60", "It": value });
    let mut properties = Properties::new(&given);
    let value = get(&mut properties);
    properties.finish().map(|()| value).map_err(|why| why.to_string())
}

#[test]
fn flags() {
    let flag = |value| read(value, |properties| properties.flag("It"));
    for value in [json!("true"), json!("True"), json!(" TRUE\n"), json!("yes"), json!(true)] {
        assert_eq!(flag(value), Ok(Some(true)));
    }
    assert_eq!((flag(json!("False")), flag(json!(" ")), flag(Value::Null)), (Ok(Some(false)), Ok(None), Ok(None)));
    assert_eq!(flag(json!("ture")), Err(r#"It: "ture" is neither true nor false"#.into()));
    assert!(flag(json!(["true"])).unwrap_err().contains("one value"));
}

#[test]
fn durations() {
    let seconds = |value| read(value, |properties| properties.duration("It").map(|duration| duration.as_secs()));
    for (value, expected) in [(json!("3"), 3), (json!(3), 3), (json!(" 90s "), 90), (json!("PT5M"), 300)] {
        assert_eq!(seconds(value), Ok(Some(expected)));
    }
    for bad in ["0", "-3", "soon", "99999999999999999999999"] {
        assert!(seconds(json!(bad)).unwrap_err().starts_with("It: "), "{bad}");
    }
}

#[test]
fn lists_and_maps() {
    for value in [json!(["a", "b"]), json!("a,b"), json!(" a , b, "), json!(["a, b", ""])] {
        let list = read(value, |properties| properties.list("It", |item| Ok::<_, Infallible>(item.to_owned())));
        assert_eq!(list.unwrap(), ["a", "b"]);
    }
    let map = |value| read(value, |properties| json!(properties.map("It")));
    for value in [json!({ "a": "1", "b": "x=y" }), json!(["a=1", "b = x=y"]), json!("a=1, b=x=y")] {
        assert_eq!(map(value), Ok(json!({ "a": "1", "b": "x=y" })));
    }
    assert!(map(json!("a")).is_err() && map(json!({ "a": [] })).is_err() && map(json!([{}])).is_err());
}

#[test]
fn every_problem_is_named_and_a_misspelling_gets_the_nearest_name() {
    let given = json!({ "Ownres": "self", "operatingsystem": "x", "Quick": "maybe" });
    let mut properties = Properties::new(&given);
    assert_eq!([properties.text("OperatingSystem"), properties.text("Owners")], [None, None]);
    assert_eq!(properties.flag("Quick"), None);
    let expected = r#""Ownres" is not a property; did you mean Owners?; "operatingsystem" is not a property; did you mean OperatingSystem?; Quick: "maybe" is neither true nor false"#;
    assert_eq!(properties.finish().unwrap_err().to_string(), expected);
}
