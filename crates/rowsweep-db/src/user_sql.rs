//! The guard around SQL that users write. Whether it parses is for the database to say.

use rowsweep_core::{Error, Result};
use sqlparser::dialect::{Dialect, GenericDialect};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

const MOST_BYTES: usize = 1 << 20;

/// A condition that is safe to put between parentheses.
#[derive(Debug, Clone)]
pub struct UserSql {
    pub text: String,
    /// It has a subquery, or calls a function that might hide one.
    pub may_read_other_rows: bool,
    /// The columns that it puts in order with a date as text.
    pub compared_with_dates: Vec<String>,
}

/// MySQL runs what is in such a comment, and no guard of ours has read it.
pub fn has_executable_comment(sql: &str) -> bool {
    sql.contains("/*!") || sql.contains("/*M!")
}

pub(crate) fn check(sql: &str, dialect: &dyn Dialect) -> Result<UserSql> {
    if sql.len() > MOST_BYTES {
        return Err(
            Error::usage("the condition is longer than 1 MB").remedy("Put its values in a table, and use a subquery.")
        );
    }
    let text = sql.trim().trim_end_matches(';').trim_end();
    let refuse = |problem: &str| Error::usage(format!("the condition {text:?} {problem}"));
    let tokens =
        Tokenizer::new(dialect, text).tokenize().map_err(|error| refuse(&format!("does not parse: {error}")))?;
    let tokens: Vec<&Token> = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let mut depth = 0_usize;
    for token in &tokens {
        match token {
            Token::LParen => depth += 1,
            Token::RParen => {
                depth = depth.checked_sub(1).ok_or_else(|| refuse("closes a parenthesis that it did not open"))?
            }
            Token::SemiColon => return Err(refuse("holds a second statement").remedy("Give only what follows WHERE.")),
            _ => {}
        }
    }
    let is =
        |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    match tokens.first() {
        None => return Err(refuse("is empty")),
        Some(first) if is(first, &[Keyword::WHERE]) => {
            return Err(refuse("starts with WHERE").remedy("Leave that word out."));
        }
        Some(_) if depth > 0 => return Err(refuse("leaves a parenthesis open")),
        Some(_) => {}
    }
    let may_read_other_rows = tokens.windows(2).any(|pair| match (pair[0], pair[1]) {
        (word @ Token::Word(_), Token::LParen) => !is(word, &[Keyword::IN, Keyword::AND, Keyword::OR, Keyword::NOT]),
        // SQLite's "x IN table".
        (word, Token::Word(_)) if is(word, &[Keyword::IN]) => true,
        (_, word) => is(word, &[Keyword::SELECT, Keyword::TABLE]),
    });
    let compared_with_dates = tokens.windows(3).filter_map(|three| match *three {
        [Token::Word(column), operator, date] | [date, operator, Token::Word(column)]
            if orders(operator) && starts_date(date) =>
        {
            Some(column.value.clone())
        }
        _ => None,
    });
    Ok(UserSql { text: text.to_owned(), may_read_other_rows, compared_with_dates: compared_with_dates.collect() })
}

fn tokens_of(sql: &str) -> Vec<Token> {
    Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default()
}

/// For a condition on a store.
pub fn has_subquery(sql: &str) -> bool {
    tokens_of(sql).iter().any(|token| matches!(token, Token::Word(word) if word.keyword == Keyword::SELECT))
}

/// The quoted texts of a condition on a store.
pub fn texts_in(sql: &str) -> Vec<String> {
    tokens_of(sql)
        .into_iter()
        .filter_map(|token| if let Token::SingleQuotedString(text) = token { Some(text) } else { None })
        .collect()
}

fn orders(token: &Token) -> bool {
    matches!(token, Token::Lt | Token::LtEq | Token::Gt | Token::GtEq)
}

fn starts_date(token: &Token) -> bool {
    match token {
        Token::SingleQuotedString(text) => matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', ..]),
        Token::Word(word) => {
            ["date", "datetime", "current_date", "current_timestamp"].contains(&word.value.to_lowercase().as_str())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::PostgreSqlDialect;

    use super::*;

    #[test]
    fn nothing_escapes_the_parentheses() {
        for sql in ["a = 1; DROP TABLE t", "a = 1) OR (true", "(a = 1", "a = 'open", "a /* open", " ; ", "where a = 1"]
        {
            assert!(check(sql, &PostgreSqlDialect {}).is_err(), "{sql}");
        }
    }

    #[test]
    fn text_and_comments_may_hold_anything() {
        for sql in ["a = ');'", "a = $x$);$x$", r"a = E'\');'", "a = 1 -- );", "\"a;)\" = 1;"] {
            assert!(!check(sql, &PostgreSqlDialect {}).unwrap().may_read_other_rows, "{sql}");
        }
    }

    #[test]
    fn subqueries_and_functions_may_read_other_rows() {
        let reads = |sql| check(sql, &PostgreSqlDialect {}).unwrap().may_read_other_rows;
        assert!(reads("id IN (SELECT id FROM t)") && reads("is_idle(id)") && reads("id in (table t)"));
        assert!(!reads("a IN (1, 2) AND (b OR NOT (c))"));
    }
}
