//! Finds every path by which the crate's files refer to each other. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root, such as `["config", "keys", "Settings"]`.
pub type ItemPath = Vec<String>;

/// What one file refers to.
#[derive(Default)]
pub struct Imports {
    /// Every path that begins with `crate`, `super` or `self`.
    pub paths: BTreeSet<ItemPath>,
    /// The modules that it declares and that have files of their own.
    pub children: BTreeSet<ItemPath>,
    /// The structs, enums and traits that it defines outside any other item.
    pub types: Vec<String>,
}

/// Reads every file that `lib.rs` leads to. The keys are the files' modules.
pub fn of_crate() -> BTreeMap<ItemPath, Imports> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = BTreeMap::new();
    let mut unread = vec![ItemPath::new()];
    while let Some(module) = unread.pop() {
        let stem = module.join("/");
        let names = if module.is_empty() {
            vec!["lib.rs".into()]
        } else {
            vec![format!("{stem}.rs"), format!("{stem}/mod.rs")]
        };
        let text = names.iter().find_map(|name| fs::read_to_string(src.join(name)).ok());
        let imports = of_source(&text.unwrap_or_else(|| panic!("none of {names:?} exists")), &module);
        unread.extend(imports.children.iter().cloned());
        files.insert(module, imports);
    }
    files
}

pub fn of_source(text: &str, module: &[String]) -> Imports {
    let mut imports = Imports::default();
    let stream: TokenStream = text.parse().expect("the file is Rust");
    let words: Vec<_> = stream.clone().into_iter().map(|token| token.to_string()).collect();
    let definitions = words.windows(2).filter(|pair| ["struct", "enum", "trait"].contains(&pair[0].as_str()));
    imports.types = definitions.map(|pair| pair[1].clone()).collect();
    imports.scan(stream, module);
    imports
}

/// The names that `lib.rs` makes public, each with the module that it comes from.
pub fn public_names() -> BTreeMap<String, String> {
    let mut names = BTreeMap::new();
    let tokens: Vec<TokenTree> =
        include_str!("../../../src/lib.rs").parse::<TokenStream>().unwrap().into_iter().collect();
    for at in 0..tokens.len() {
        if is_word(tokens.get(at), "pub") && is_word(tokens.get(at + 1), "use") {
            for path in expand(&tokens[at + 2..], Vec::new()) {
                names.insert(path[path.len() - 1].clone(), path[0].clone());
            }
        }
    }
    names
}

impl Imports {
    fn scan(&mut self, stream: TokenStream, module: &[String]) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let mut at = 0;
        while at < tokens.len() {
            let is_inside_a_path = at >= 2 && is_separator(&tokens[at - 2..]);
            at += self.scan_next(&tokens[at..], is_inside_a_path, module);
        }
    }

    /// Looks at what begins with the first token, and returns how many tokens it has dealt with.
    fn scan_next(&mut self, tokens: &[TokenTree], is_inside_a_path: bool, module: &[String]) -> usize {
        let child = |name: &proc_macro2::Ident| [module, &[name.to_string()]].concat();
        match tokens {
            [TokenTree::Punct(mark), TokenTree::Group(attribute), ..]
                if mark.as_char() == '#' && is_test_only(&attribute.stream()) =>
            {
                let is_end = |token: &TokenTree| match token {
                    TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
                    other => is_mark(Some(other), ';') || is_mark(Some(other), ','),
                };
                tokens.iter().position(is_end).map_or(tokens.len(), |end| end + 1)
            }
            [TokenTree::Ident(word), TokenTree::Ident(name), TokenTree::Group(body), ..] if word == "mod" => {
                self.scan(body.stream(), &child(name));
                3
            }
            [TokenTree::Ident(word), TokenTree::Ident(name), ..] if word == "mod" => {
                self.children.insert(child(name));
                2
            }
            [TokenTree::Ident(word), ..] if !is_inside_a_path && is_separator(&tokens[1..]) => {
                if word == "crate" || word == "super" || word == "self" {
                    self.paths.extend(expand(tokens, module.to_vec()));
                }
                1
            }
            [TokenTree::Group(group), ..] if !is_inside_a_path => {
                self.scan(group.stream(), module);
                1
            }
            _ => 1,
        }
    }
}

/// Lists the paths of a `use` tree, or the one path of an expression, that begins with the first token.
fn expand(tokens: &[TokenTree], mut path: ItemPath) -> Vec<ItemPath> {
    match tokens {
        [TokenTree::Ident(name), rest @ ..] => {
            match name.to_string().as_str() {
                "crate" => path.clear(),
                "super" => path.truncate(path.len() - 1),
                "self" => {}
                other => path.push(other.to_owned()),
            }
            if is_separator(rest) { expand(&rest[2..], path) } else { vec![path] }
        }
        [TokenTree::Group(list), ..] => {
            let tokens: Vec<TokenTree> = list.stream().into_iter().collect();
            let items = tokens.split(|token| is_mark(Some(token), ',')).filter(|item| !item.is_empty());
            items.flat_map(|item| expand(item, path.clone())).collect()
        }
        _ => vec![path],
    }
}

/// Says whether an attribute keeps its item out of every ordinary build.
fn is_test_only(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["cfg(test)", "cfg(all(test,", "cfg(all(doctest,", "cfg(pinlane_"].iter().any(|start| text.starts_with(start))
}

fn is_separator(tokens: &[TokenTree]) -> bool {
    is_mark(tokens.first(), ':') && is_mark(tokens.get(1), ':')
}

fn is_mark(token: Option<&TokenTree>, mark: char) -> bool {
    matches!(token, Some(TokenTree::Punct(found)) if found.as_char() == mark)
}

fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(found)) if found == word)
}

#[test]
fn paths_are_found_in_every_position_but_comments_strings_and_tests() {
    let source = r#"
        mod child;
        use super::{self as parent, sibling::{A, B}};
        /// See [`crate::in_a_comment`].
        pub(crate) fn f(x: crate::wire::Api) { format!("crate::in_a_string {}", super::super::limits::MAX); }
        mod inline { use super::Own; }
        #[cfg(test)]
        mod tests { use crate::in_a_test; }
    "#;
    let imports = of_source(source, &["config".into(), "keys".into()]);
    let joined = |paths: &BTreeSet<ItemPath>| paths.iter().map(|path| path.join("::")).collect::<Vec<_>>();
    let expected =
        ["config", "config::keys::Own", "config::sibling::A", "config::sibling::B", "limits::MAX", "wire::Api"];
    assert_eq!(joined(&imports.paths), expected);
    assert_eq!(joined(&imports.children), ["config::keys::child"]);
}
