use std::str::FromStr;

use crate::lookup::split_unquoted;
use crate::{Error, Result};

/// A relation as the user names it: `CHILD[(COLUMNS)[=PARENT(COLUMNS)]] [where SQL]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RelationSpec {
    pub child: String,
    pub child_columns: Vec<String>,
    pub parent: Option<(String, Vec<String>)>,
    pub filter: Option<String>,
}

impl FromStr for RelationSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).ok_or_else(|| {
            Error::usage(format!("{text:?} is not a relation")).remedy(
                "Write CHILD, CHILD(COLUMNS) or CHILD(COLUMNS)=PARENT(COLUMNS), then \"where SQL\" if you need it.",
            )
        })
    }
}

fn parse(text: &str) -> Option<RelationSpec> {
    let (head, filter) = split_at_where(text);
    let (child, parent) = match split_unquoted(head, '=')[..] {
        [child] => (table_and_columns(child)?, None),
        [child, parent] => (table_and_columns(child)?, Some(table_and_columns(parent)?)),
        _ => return None,
    };
    let sides_agree = parent.as_ref().is_none_or(|(_, columns)| !columns.is_empty() && columns.len() == child.1.len());
    (sides_agree && filter != Some("")).then(|| RelationSpec {
        child: child.0,
        child_columns: child.1,
        parent,
        filter: filter.map(str::to_owned),
    })
}

fn split_at_where(text: &str) -> (&str, Option<&str>) {
    let mut quoted = false;
    for (at, c) in text.char_indices() {
        quoted ^= c == '"';
        if quoted || !(c.is_whitespace() || c == ')') {
            continue;
        }
        let (head, rest) = text.split_at(at + c.len_utf8());
        if let Some((word, filter)) = rest.split_at_checked("where".len())
            && word.eq_ignore_ascii_case("where")
            && !filter.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        {
            return (head, Some(filter.trim()));
        }
    }
    (text, None)
}

fn table_and_columns(text: &str) -> Option<(String, Vec<String>)> {
    let (table, columns) = match split_unquoted(text, '(')[..] {
        [table] => (table, Vec::new()),
        [table, columns] => (table, split_unquoted(columns.strip_suffix(')')?, ',')),
        _ => return None,
    };
    let complete = !table.is_empty() && columns.iter().all(|column| !column.is_empty());
    complete.then(|| (table.to_owned(), columns.into_iter().map(str::to_owned).collect()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_long_form_has_every_part() {
        let spec: RelationSpec = "app.\"a (where) b\" ( x, \"y,z\" ) = post(id,n)WHERE kind = 'a=b'".parse().unwrap();
        assert_eq!(spec.child, "app.\"a (where) b\"");
        assert_eq!(spec.child_columns, ["x", "\"y,z\""]);
        assert_eq!(spec.parent, Some(("post".to_owned(), vec!["id".to_owned(), "n".to_owned()])));
        assert_eq!(spec.filter.as_deref(), Some("kind = 'a=b'"));
    }

    #[test]
    fn half_a_relation_is_refused() {
        for text in ["", "a(", "a()", "a=b", "a(x)=b", "a(x)=b(y,z)", "a where", "a(x)=b(y)=c(z)"] {
            assert!(text.parse::<RelationSpec>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_filter_is_kept_as_typed(child in "[a-vé_]{1,8}", filter in "[a-z(][a-z()=\"' é]{0,20}[a-z]") {
            let spec: RelationSpec = format!("{child} where {filter}").parse().unwrap();
            prop_assert_eq!((spec.child, spec.filter), (child, Some(filter)));
        }
    }
}
