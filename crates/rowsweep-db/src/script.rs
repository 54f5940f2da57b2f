//! Cuts a user's SQL into statements, and tells what each is. The text itself is never respelled.

use rowsweep_core::{Error, Result};
use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

const MOST_BYTES: usize = 16 << 20;

/// How one engine quotes and comments.
#[derive(Clone, Copy)]
pub struct Lexer(pub(crate) &'static (dyn Dialect + Sync));

/// A token that is no space and no comment.
#[derive(Debug, Clone)]
struct Piece {
    token: Token,
    start: usize,
    /// How many parentheses are open.
    depth: usize,
}

impl Piece {
    /// In upper case, and empty unless it is an unquoted word.
    fn word(&self) -> String {
        match &self.token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_uppercase(),
            _ => String::new(),
        }
    }
}

pub struct UserStatement {
    pub text: String,
    pieces: Vec<Piece>,
}

/// The parts of a DELETE from one table.
pub struct Deletion {
    /// With any quotes as double ones.
    pub table: String,
    pub is_only: bool,
    pub alias: Option<String>,
    /// It picks the rows by itself.
    pub condition: Option<String>,
    /// ORDER BY and LIMIT.
    pub ending: Option<String>,
}

impl Lexer {
    fn pieces(self, text: &str) -> Option<Vec<Piece>> {
        let tokens = Tokenizer::new(self.0, text).tokenize_with_location().ok()?;
        let (mut chars, mut place, mut depth, mut pieces) =
            (text.char_indices().peekable(), (1, 1), 0_usize, Vec::new());
        for token in tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
            while let Some((_, c)) = chars.next_if(|_| place < (token.span.start.line, token.span.start.column)) {
                place = if c == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
            }
            depth = depth.saturating_sub(usize::from(token.token == Token::RParen));
            let opens = usize::from(token.token == Token::LParen);
            pieces.push(Piece { token: token.token, start: chars.peek().map_or(text.len(), |(at, _)| *at), depth });
            depth += opens;
        }
        Some(pieces)
    }

    /// Takes the statements that are complete off the front of `pending`. At the end, so is the last.
    pub fn take_statements(self, pending: &mut String, is_end: bool) -> Result<Vec<UserStatement>> {
        if pending.len() > MOST_BYTES {
            pending.clear();
            return Err(Error::usage("a statement is longer than 16 MB"));
        }
        let Some(pieces) = self.pieces(pending) else {
            return if is_end { Err(Error::usage("a quote or a comment is left open")) } else { Ok(Vec::new()) };
        };
        let (mut statements, mut first, mut blocks, mut taken, mut has_body) = (Vec::new(), 0, 0, 0, false);
        for at in 0..=pieces.len() {
            let word = |at: usize| pieces.get(at).map(Piece::word).unwrap_or_default();
            match word(at).as_str() {
                "TRIGGER" | "PROCEDURE" | "FUNCTION" | "EVENT" if pieces[at].depth == 0 => {
                    has_body |= word(first) == "CREATE"
                }
                "BEGIN" | "CASE" if has_body && word(at - 1) != "END" => blocks += 1,
                "END" if has_body && !["IF", "LOOP", "WHILE", "REPEAT"].contains(&word(at + 1).as_str()) => blocks -= 1,
                _ => {}
            }
            let end = pieces.get(at).map_or(is_end.then_some(pending.len()), |piece| {
                (piece.token == Token::SemiColon && blocks <= 0).then_some(piece.start)
            });
            let Some(end) = end else { continue };
            if let Some(start) = pieces[first..at].first().map(|piece| piece.start) {
                let own = pieces[first..at].iter().map(|piece| Piece { start: piece.start - start, ..piece.clone() });
                statements
                    .push(UserStatement { text: pending[start..end].trim_end().to_owned(), pieces: own.collect() });
            }
            (first, blocks, has_body, taken) = (at + 1, 0, false, pending.len().min(end + 1));
        }
        pending.drain(..taken);
        Ok(statements)
    }
}

impl UserStatement {
    /// Its tokens in upper case. Any but an unquoted word is empty.
    pub fn words(&self) -> Vec<String> {
        self.pieces.iter().map(Piece::word).collect()
    }

    /// The name that it ends with, unquoted and in lower case.
    pub fn last_name(&self) -> String {
        match self.pieces.last().map(|piece| &piece.token) {
            Some(
                Token::Word(Word { value, .. }) | Token::SingleQuotedString(value) | Token::DoubleQuotedString(value),
            ) => value.to_lowercase(),
            _ => String::new(),
        }
    }

    /// For one that starts with DELETE.
    pub fn deletion(&self) -> Result<Deletion> {
        let unsupported = || {
            Error::refused("under DELETE CAPTURE NONE, a DELETE takes one table, and has no RETURNING")
                .remedy("Write it as DELETE FROM table [alias] [USING …] [WHERE …] [ORDER BY …] [LIMIT …].")
        };
        let (pieces, words) = (&self.pieces, self.words());
        let is_clause = |at: &usize| {
            pieces[*at].depth == 0 && ["USING", "WHERE", "ORDER", "LIMIT", "RETURNING"].contains(&words[*at].as_str())
        };
        let clauses: Vec<usize> = (0..pieces.len()).filter(is_clause).collect();
        let find = |names: &[&str]| clauses.iter().copied().find(|&at| names.contains(&words[at].as_str()));
        let text = |from: usize, to: Option<usize>| {
            self.text.get(pieces.get(from)?.start..to.map_or(self.text.len(), |to| pieces[to].start)).map(str::to_owned)
        };
        let is_only = words.get(2).is_some_and(|word| word == "ONLY");
        let head = pieces
            .get(2 + usize::from(is_only)..clauses.first().copied().unwrap_or(pieces.len()))
            .filter(|_| words[1] == "FROM" && find(&["RETURNING"]).is_none());
        let head: Vec<&Token> = head
            .ok_or_else(unsupported)?
            .iter()
            .filter(|piece| piece.word() != "AS")
            .map(|piece| &piece.token)
            .collect();
        let name = |word: &Word| {
            if word.quote_style.is_some() { crate::sql::double_quoted(&word.value) } else { word.value.clone() }
        };
        let (table, rest) = match &head[..] {
            [Token::Word(schema), Token::Period, Token::Word(table), rest @ ..] => {
                (format!("{}.{}", name(schema), name(table)), rest)
            }
            [Token::Word(table), rest @ ..] => (name(table), rest),
            _ => return Err(unsupported()),
        };
        let alias = match rest {
            [] => None,
            [Token::Word(alias)] => {
                Some(if alias.quote_style.is_some() { alias.value.clone() } else { alias.value.to_lowercase() })
            }
            _ => return Err(unsupported()),
        };
        let (test, ending) = (find(&["WHERE"]), find(&["ORDER", "LIMIT"]));
        let condition = test.map(|at| text(at + 1, ending).ok_or_else(unsupported)).transpose()?;
        let is_target = |at: usize| match (&pieces[at].token, head.last()) {
            (Token::Word(word), Some(Token::Word(target))) => {
                word.value.to_lowercase() == target.value.to_lowercase()
                    && pieces.get(at + 1).is_none_or(|next| next.token != Token::Period)
            }
            _ => false,
        };
        let condition = match find(&["USING"]) {
            // Inside the subquery it would stand for other rows, and the condition would hold for every one.
            Some(at) if (at..test.or(ending).unwrap_or(pieces.len())).any(is_target) => {
                return Err(Error::refused(
                    "under DELETE CAPTURE NONE, USING can't name the table that is deleted from",
                )
                .remedy("Write the join as WHERE EXISTS (…)."));
            }
            Some(at) => Some(format!(
                "EXISTS (SELECT 1 FROM {}\nWHERE {}\n)",
                text(at + 1, test.or(ending)).ok_or_else(unsupported)?,
                condition.as_deref().unwrap_or("TRUE")
            )),
            None => condition,
        };
        Ok(Deletion { table, is_only, alias, condition, ending: ending.and_then(|at| text(at, None)) })
    }
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};

    use super::*;

    fn cut(lexer: Lexer, text: &str) -> (Vec<String>, String) {
        let mut pending = text.to_owned();
        (
            lexer.take_statements(&mut pending, false).unwrap().into_iter().map(|statement| statement.text).collect(),
            pending,
        )
    }

    #[test]
    fn a_semicolon_ends_nothing_in_quotes_comments_or_a_body() {
        let (statements, rest) = cut(Lexer(&PostgreSqlDialect {}), "-- é;\nSELECT ';é', $$;$$ ;; BEGIN; SELECT 1");
        assert_eq!(
            (statements, rest.as_str()),
            (vec!["SELECT ';é', $$;$$".to_owned(), "BEGIN".to_owned()], " SELECT 1")
        );
        let body = "CREATE PROCEDURE p() BEGIN IF 1 THEN DO 1; END IF; CASE WHEN 1 THEN DO 1; END CASE; END";
        assert_eq!(cut(Lexer(&MySqlDialect {}), &format!("{body}; DO '\\';';")).0, [body, "DO '\\';'"]);
    }
}
