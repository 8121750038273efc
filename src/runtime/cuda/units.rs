//! A model's CUDA files, gathered into a few translation units.

use crate::codegen::SourceFile;
use crate::runtime::cache::Key;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool;
use std::path::Path;
use std::process::Command;

/// Starting a compiler costs more than a kernel does.
const FILES_PER_UNIT: usize = 8;

pub(super) struct TranslationUnit<'a> {
    number: usize,
    files: Vec<&'a SourceFile>,
}

fn code(sources: &[SourceFile]) -> impl Iterator<Item = &SourceFile> {
    sources.iter().filter(|file| file.name != "plan.json")
}

pub(super) fn key(start: Key, sources: &[SourceFile]) -> Key {
    code(sources).fold(start, |key, file| key.add(&file.name).add(&file.text))
}

/// Writes the sources into `folder`. Only a unit of one file has more than `most_bytes`.
pub(super) fn write<'a>(
    sources: &'a [SourceFile],
    folder: &Path,
    most_bytes: usize,
) -> Result<Vec<TranslationUnit<'a>>, RunError> {
    code(sources).try_for_each(|file| tool::write(&folder.join(&file.name), &file.text))?;
    let mut units: Vec<TranslationUnit> = Vec::new();
    for file in code(sources).filter(|file| file.name.ends_with(".cu")) {
        match units.last_mut() {
            Some(unit) if unit.files.len() < FILES_PER_UNIT && unit.bytes() + file.text.len() <= most_bytes => {
                unit.files.push(file);
            }
            _ => units.push(TranslationUnit { number: units.len(), files: vec![file] }),
        }
    }
    Ok(units)
}

/// Writes the sources and compiles all their units, each with a command from `compiler`. Gives the objects' names.
pub(super) fn compile_all(
    sources: &[SourceFile],
    folder: &Path,
    compiler: impl Fn() -> Command + Sync,
) -> Result<Vec<String>, RunError> {
    let units = write(sources, folder, usize::MAX)?;
    tool::in_parallel(units.into_iter(), |unit| unit.compile(&mut compiler(), folder)).into_iter().collect()
}

impl TranslationUnit<'_> {
    pub fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.text.len()).sum()
    }

    /// Gives the object's name.
    pub fn compile(&self, compiler: &mut Command, folder: &Path) -> Result<String, RunError> {
        let source = format!("unit-{}.cu", self.number);
        let object = format!("unit-{}.o", self.number);
        let includes: String = self.files.iter().map(|file| format!("#include \"{}\"\n", file.name)).collect();
        tool::write(&folder.join(&source), includes)?;
        tool::run(Stage::DeviceCompile, compiler.current_dir(folder).args(["-c", &source, "-o", &object]))?;
        Ok(object)
    }
}
