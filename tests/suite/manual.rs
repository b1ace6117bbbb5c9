//! The Markdown pages: their links lead somewhere, their Rust code is compiled, and the index lists them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The ways to start a Rust block that rustdoc compiles.
const COMPILED: [&str; 3] = ["rust", "rust,no_run", "rust,test_harness"];

#[derive(Default)]
struct Page {
    /// The path from the repository's root.
    path: PathBuf,
    anchors: BTreeSet<String>,
    links: Vec<String>,
    blocks: Vec<Block>,
}

struct Block {
    /// What follows the opening fence. It is empty for an indented block.
    language: String,
    code: String,
    /// The example that the block shows, if a comment just before the block names one.
    example: Option<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        Self::parse(path, &fs::read_to_string(Path::new(ROOT).join(path)).unwrap())
    }

    fn parse(path: &Path, markdown: &str) -> Self {
        let mut page = Self { path: path.to_owned(), ..Self::default() };
        let mut text = String::new();
        let mut language = String::new();
        let mut example = None;
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Html(html) => {
                    example =
                        html.split_whitespace().nth(1).filter(|word| word.starts_with("examples/")).map(Into::into);
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { language: language.clone(), code: text.clone(), example: example.take() });
                }
                _ => {}
            }
        }
        page
    }

    /// Names a heading's anchor as GitHub does, which numbers a heading that repeats.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
        let mut anchor = name.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
        self.anchors.insert(anchor);
    }

    /// The file that a relative link leads to, as a path from the repository's root, if that file exists.
    fn file_of(&self, link: &str) -> Option<PathBuf> {
        let file = link.split('#').next()?;
        if file.is_empty() {
            return Some(self.path.clone());
        }
        let root = Path::new(ROOT).canonicalize().ok()?;
        let target = root.join(&self.path).parent()?.join(file).canonicalize().ok()?;
        target.strip_prefix(root).ok().map(Path::to_owned)
    }

    fn resolves(&self, link: &str) -> bool {
        let Some(file) = self.file_of(link) else { return false };
        match link.split_once('#') {
            None => true,
            Some((_, anchor)) if file == self.path => self.anchors.contains(anchor),
            Some((_, anchor)) => is_markdown(&file) && Self::read(&file).anchors.contains(anchor),
        }
    }

    fn broken_links(&self) -> Vec<&str> {
        let relative = self.links.iter().map(String::as_str).filter(|link| !link.contains("://"));
        relative.filter(|link| !self.resolves(link)).collect()
    }

    /// Says why each block that might be Rust would escape the compiler. `doctests` is the text of `src/manual.rs`.
    fn uncompiled_blocks(&self, doctests: &str) -> Vec<String> {
        let inclusion = format!("#[doc = include_str!(\"../{}\")]", self.path.display());
        let is_included = doctests.lines().any(|line| line == inclusion);
        let mut reasons = Vec::new();
        for Block { language, code, .. } in &self.blocks {
            let mut words = language.split([',', ' ']);
            if language.is_empty() {
                reasons.push("a block names no language".to_owned());
            } else if !words.any(|word| ["rust", "rs", "ignore", "no_run"].contains(&&*word.to_lowercase())) {
                continue;
            } else if !COMPILED.contains(&language.as_str()) {
                reasons.push(format!("a block is marked `{language}`; use one of {COMPILED:?}"));
            } else if code.contains("test]") && language != "rust,test_harness" {
                reasons.push("a block with tests needs `rust,test_harness`, or rustdoc leaves them out".to_owned());
            } else if !is_included {
                reasons.push(format!("src/manual.rs lacks {inclusion}"));
            }
        }
        reasons
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The pages at the top of the repository, the benchmark's page, and all that is under `docs/`.
fn pages() -> Vec<Page> {
    let mut pages = Vec::new();
    let mut folders = vec![PathBuf::new(), PathBuf::from("benches"), PathBuf::from("docs")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(Path::new(ROOT).join(&folder)).unwrap().map(Result::unwrap) {
            let path = folder.join(entry.file_name());
            if is_markdown(&path) {
                pages.push(Page::read(&path));
            } else if folder.starts_with("docs") && entry.path().is_dir() {
                folders.push(path);
            }
        }
    }
    assert!(pages.iter().any(|page| page.path.starts_with("docs/how-to")), "the pages were not all found");
    pages
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        broken.extend(page.broken_links().iter().map(|link| format!("{}: {link}", page.path.display())));
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn every_rust_block_is_compiled() {
    assert!(include_str!("../../src/lib.rs").lines().any(|line| line == "mod manual;"));
    let mut reasons = Vec::new();
    for page in pages() {
        let uncompiled = page.uncompiled_blocks(include_str!("../../src/manual.rs"));
        reasons.extend(uncompiled.iter().map(|reason| format!("{}: {reason}", page.path.display())));
    }
    assert!(reasons.is_empty(), "{}", reasons.join("\n"));
}

#[test]
fn a_block_that_shows_an_example_equals_it() {
    let mut compared = 0;
    for page in pages() {
        for block in &page.blocks {
            let Some(example) = &block.example else { continue };
            let source = fs::read_to_string(Path::new(ROOT).join(example)).unwrap();
            let (_opening_comment, program) = source.split_once("\n\n").unwrap();
            assert!(block.code == program, "{} should show {example} as:\n{program}", page.path.display());
            compared += 1;
        }
    }
    assert!(compared > 0, "no block names an example");
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read(Path::new("docs/README.md"));
    let listed: BTreeSet<_> = index.links.iter().filter_map(|link| index.file_of(link)).collect();
    let paths = pages().into_iter().map(|page| page.path);
    let missing: Vec<_> =
        paths.filter(|path| path.starts_with("docs") && *path != index.path && !listed.contains(path)).collect();
    assert!(missing.is_empty(), "docs/README.md does not link to {missing:?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let markdown = "# It's `a.b`\n# Twice\n# Twice\n\
                    [good](#its-ab) [good](#twice-1) [good](../README.md#limits) [good](../examples) \
                    [bad](#twice-2) [bad](absent.md) [bad](../README.md#absent) ![bad](absent.svg)";
    let page = Page::parse(Path::new("docs/new.md"), markdown);
    assert_eq!(page.broken_links(), ["#twice-2", "absent.md", "../README.md#absent", "absent.svg"]);
}

#[test]
fn a_block_that_escapes_the_compiler_is_noticed() {
    let included = "#[doc = include_str!(\"../docs/new.md\")]";
    let escapes = |language: &str, code: &str, doctests: &str| {
        let page = Page::parse(Path::new("docs/new.md"), &format!("```{language}\n{code}\n```"));
        !page.uncompiled_blocks(doctests).is_empty()
    };
    assert!(!escapes("rust", "", included));
    assert!(!escapes("toml", "", ""));
    assert!(escapes("rust", "", ""));
    assert!(escapes("rust", "", &format!("// {included}")));
    assert!(escapes("rust", "#[test]", included));
    for language in ["", "ignore", "rust,ignore", "rust ignore", "rs", "Rust"] {
        assert!(escapes(language, "", included), "{language:?}");
    }
}
