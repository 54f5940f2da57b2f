//! Reads the user's SQL, and lets through only what reads.

use std::collections::BTreeSet;

use datafusion::common::TableReference;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use rowsweep_core::words::double_quoted;
use rowsweep_core::{Error, Result};

use crate::table::{Archive, PIECE, ROW};

const MOST_BYTES: usize = 1 << 20;
/// Of words and operators, each of which can nest an expression further. Lists of values don't count.
const MOST_TERMS: usize = 5000;

const LIST_TABLES: &str =
    "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' ORDER BY 1, 2";

pub(crate) fn not_a_read() -> Error {
    Error::refused("query only reads: it takes SELECT, EXPLAIN, DESCRIBE and SHOW TABLES")
}

fn unparsable(error: impl Into<ParserError>) -> Error {
    let problem = match error.into() {
        ParserError::RecursionLimitExceeded => "it is nested too deeply".to_owned(),
        ParserError::TokenizerError(problem) | ParserError::ParserError(problem) => problem,
    };
    Error::usage(format!("the SQL does not parse: {problem}"))
}

fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MOST_BYTES {
        return Err(Error::usage("the SQL is longer than 1 MB"));
    }
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(unparsable)?;
    let is_term = |token: &&TokenWithSpan| {
        !matches!(token.token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    match tokens.iter().filter(is_term).count() > MOST_TERMS {
        true => Err(Error::usage("the SQL has more than 5,000 words and operators").remedy("List values by IN (…).")),
        false => Ok(tokens),
    }
}

pub(crate) fn parse(sql: &str, archive: &Archive) -> Result<Statement> {
    parse_tokens(tokens(sql)?, archive)
}

/// Trino puts NULL last in either direction, where the embedded engine takes it for the greatest value.
pub(crate) fn parse_for_trino(sql: &str, archive: &Archive) -> Result<Statement> {
    let (mut own, mut all) = (tokens(sql)?, Vec::new());
    own.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let is = |at: usize, keyword| matches!(own.get(at).map(|own| &own.token), Some(Token::Word(word)) if word.keyword == keyword);
    // After these, DESC is a column's name.
    let awaits_operand = |at: usize| {
        matches!(own[at].token, Token::Period | Token::Comma | Token::LParen | Token::Eq)
            || [Keyword::SELECT, Keyword::DISTINCT, Keyword::AS, Keyword::BY, Keyword::WHERE, Keyword::AND, Keyword::OR]
                .into_iter()
                .any(|word| is(at, word))
    };
    for (at, token) in own.iter().enumerate() {
        all.push(token.clone());
        if at > 0 && is(at, Keyword::DESC) && !awaits_operand(at - 1) && !is(at + 1, Keyword::NULLS) {
            all.extend(["NULLS", "FIRST"].map(|word| TokenWithSpan::wrap(Token::make_keyword(word))));
        }
    }
    parse_tokens(all, archive)
}

fn parse_tokens(mut tokens: Vec<TokenWithSpan>, archive: &Archive) -> Result<Statement> {
    let first_word =
        tokens.iter().find_map(|token| if let Token::Word(word) = &token.token { Some(word.keyword) } else { None });
    // DataFusion's own ways to name a file don't parse here, which would be a puzzling answer.
    if matches!(first_word, Some(Keyword::CREATE | Keyword::COPY)) {
        return Err(not_a_read());
    }
    respell(&mut tokens, archive);
    let statements =
        Parser::new(&GenericDialect).with_tokens_with_locations(tokens).parse_statements().map_err(unparsable)?;
    match <[ast::Statement; 1]>::try_from(statements) {
        Ok([ast::Statement::ShowTables { .. }]) => parse(LIST_TABLES, archive),
        Ok([statement]) if only_reads(&statement) => Ok(Statement::Statement(Box::new(statement))),
        Ok(_) => Err(not_a_read()),
        Err(_) => Err(Error::usage("query takes exactly one statement")),
    }
}

fn only_reads(statement: &ast::Statement) -> bool {
    use ast::Statement::{Explain, ExplainTable, Query};
    match statement {
        Explain { statement, .. } => only_reads(statement),
        _ => matches!(statement, Query(_) | ExplainTable { .. }),
    }
}

/// Gives each unquoted word the spelling of the table or column that it names in any case, or else lower case.
fn respell(tokens: &mut [TokenWithSpan], archive: &Archive) {
    let words = tokens.iter().filter_map(|token| match &token.token {
        Token::Word(word) => Some(word.value.to_lowercase()),
        _ => None,
    });
    let words: BTreeSet<String> = words.collect();
    let mentioned = archive.schema.tables.iter().filter(|table| words.contains(&table.name.name.to_lowercase()));
    let (tables, columns): (Vec<_>, Vec<_>) = mentioned
        .map(|table| {
            (table.name.schema.iter().chain([&table.name.name]), table.columns.iter().map(|column| &column.name))
        })
        .unzip();
    let names: BTreeSet<&String> = tables.into_iter().flatten().chain(columns.into_iter().flatten()).collect();
    for token in tokens {
        let Token::Word(word) = &mut token.token else { continue };
        if word.quote_style.is_none() && !names.contains(&word.value) {
            let folded = word.value.to_lowercase();
            let alike: Vec<&&String> = names.iter().filter(|name| name.to_lowercase() == folded).collect();
            word.value = if let [only] = alike[..] { (*only).clone() } else { folded };
        }
    }
}

/// The statement that finds the places of the rows that match a condition, which must be one and nothing more.
pub(crate) fn selecting(table: &TableReference, condition: &str) -> Result<String> {
    let condition = condition.trim().trim_end_matches(';');
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens(condition)?);
    parser
        .parse_expr()
        .and_then(|_| parser.expect_token(&Token::EOF))
        .map_err(|error| unparsable(error).remedy("Give only what follows WHERE."))?;
    let parts = table.schema().into_iter().chain([table.table()]).map(double_quoted);
    Ok(format!("SELECT {PIECE}, {ROW} FROM {} WHERE {condition}", parts.collect::<Vec<_>>().join(".")))
}
