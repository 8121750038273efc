//! No command loses a file: not the user's own, not an input, and not an edit to a generated one.

use super::{Desk, MODEL};
use ascfuse::tensor_file;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

const RUN: &str = "run model.json --inputs in.npz --on reference --outputs";

fn backups(desk: &Desk, folder: &str) -> Vec<String> {
    let names = fs::read_dir(desk.path(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.filter(|name| name.contains(".backup-")).collect();
    names.sort();
    names
}

#[test]
fn compile_refuses_a_folder_where_the_users_files_are_in_the_way() {
    for name in ["CMakeLists.txt", "model.cpp", "model.h", "plan.json"] {
        let desk = Desk::new();
        fs::create_dir(desk.path("out")).unwrap();
        desk.write(&format!("out/{name}"), "mine");
        let said = desk.run(2, "compile model.json -o out");
        assert!(said.contains(name) && said.contains("name another folder"), "{said}");
        assert_eq!(desk.listing("out"), [(name.to_owned(), "mine".to_owned())].into());
    }
}

#[test]
fn compile_spares_a_model_or_a_library_in_its_folder() {
    let desk = Desk::new();
    desk.write("plan.json", MODEL);
    desk.run(2, "compile plan.json -o .");
    assert_eq!(desk.read("plan.json"), MODEL);

    desk.run(0, "compile model.json -o out");
    desk.write("out/libmodel.so", "built by hand");
    desk.run(0, "compile model.json -o out --no-fuse");
    assert_eq!(desk.read("out/libmodel.so"), "built by hand");
}

#[test]
fn compile_keeps_each_edit_under_a_name_of_its_own() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --no-fuse");
    let kernel = desk.listing("out").into_keys().find(|name| name.starts_with("k2")).unwrap();
    desk.write(&format!("out/{kernel}"), "a kernel that the next model lacks");
    for edit in ["first", "second"] {
        desk.write("out/model.cpp", edit);
        let output = desk.command("compile model.json -o out").output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("kept as `out/model.cpp.backup-"));
    }
    desk.run(0, "compile model.json -o out --target cuda");
    let kept: Vec<String> = backups(&desk, "out").iter().map(|name| desk.read(&format!("out/{name}"))).collect();
    assert_eq!(kept, ["a kernel that the next model lacks", "first", "second"]);
}

#[test]
fn an_edit_that_the_library_reads_and_writes_back_is_still_an_edit() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out");
    desk.write("out/model.cpp", "edited");
    let graph = ascfuse::Graph::from_json(MODEL).unwrap();
    ascfuse::Compiled::read(desk.path("out"), &graph).unwrap().write(desk.path("out")).unwrap();
    ascfuse::compile(&graph, &Default::default()).unwrap().write(desk.path("out")).unwrap();
    assert_eq!(desk.read("out/model.cpp.backup-1"), "edited");
}

#[test]
fn a_folder_without_a_record_is_replaced_and_what_differs_is_kept() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out");
    let fresh = desk.listing("out");
    fs::remove_file(desk.path("out/.ascfuse-files")).unwrap();
    desk.write("out/model.h", "edited");
    desk.run(0, "compile model.json -o out");
    let mut after = desk.listing("out");
    assert_eq!(after.remove("model.h.backup-1").unwrap(), "edited");
    assert_eq!(after, fresh);
}

#[test]
fn no_flag_overwrites_a_file_of_the_users() {
    let desk = Desk::new();
    desk.fetch("tensors/stored.npz");
    fs::rename(desk.path("stored.npz"), desk.path("case.inputs.npz")).unwrap();
    desk.write("mine.json", r#"{"version": 1}"#);
    desk.write("empty.asc", "");
    let tensors = tensor_file::read(desk.path("in.npz")).unwrap();
    tensor_file::write(desk.path("weights.safetensors"), &tensors).unwrap();
    for (line, name) in [
        ("explain model.json --html FILE", "mine.json"),
        ("explain model.json --dot FILE", "mine.json"),
        ("check model.json --stats FILE", "mine.json"),
        ("check model.json --trace FILE", "mine.json"),
        ("check model.json --minimize FILE", "mine.json"),
        ("check model.json --minimize case.json", "case.inputs.npz"),
        ("bench model.json --trace FILE", "mine.json"),
        ("tune model.json -o FILE", "mine.json"),
        ("build-sim -o FILE empty.asc", "mine.json"),
        (&format!("{RUN} FILE"), "case.inputs.npz"),
        (&format!("{RUN} FILE"), "weights.safetensors"),
    ] {
        let before = fs::read(desk.path(name)).unwrap();
        let said = desk.run(2, &line.replace("FILE", name));
        assert!(said.contains(name) && said.contains("give another name"), "{line}: {said}");
        assert_eq!(fs::read(desk.path(name)).unwrap(), before);
    }
}

#[test]
fn no_spelling_of_an_input_is_overwritten() {
    let desk = Desk::new();
    symlink("in.npz", desk.path("soft.npz")).unwrap();
    symlink(".", desk.path("here")).unwrap();
    fs::hard_link(desk.path("in.npz"), desk.path("hard.npz")).unwrap();
    for name in ["in.npz", "./in.npz", "here/here/in.npz", "soft.npz", "hard.npz"] {
        assert!(desk.run(2, &format!("{RUN} {name}")).contains("`in.npz`, which this command reads"), "{name}");
    }
    assert!(desk.run(2, "explain model.json --html model.json").contains("which this command reads"));
    desk.write("add.asc", "mine");
    assert!(desk.run(2, "build-sim -o here/add.asc add.asc").contains("which this command reads"));
    assert!(desk.run(2, "explain model.json --html new --dot here/new").contains("would both write"));
}

#[test]
fn every_command_writes_over_its_own_files() {
    let desk = Desk::new();
    desk.write("host.cpp", "int answer() { return 42; }");
    desk.write("made-by-mktemp", "");
    symlink("behind-a-link.npz", desk.path("link.npz")).unwrap();
    for ids in [&[0, 1][..], &[2]] {
        desk.inputs(ids);
        desk.run(0, &format!("{RUN} out.safetensors"));
        desk.run(0, "run model.json --inputs in.npz --dynamic --outputs link.npz --stats stats --trace trace");
        desk.run(0, "explain model.json --inputs in.npz --target cuda --html page --dot made-by-mktemp");
        desk.run(0, "explain model.json --dot /dev/null");
        desk.run(0, "build-sim -o host.o -c host.cpp");
        for name in ["out.safetensors", "behind-a-link.npz"] {
            assert_eq!(tensor_file::read(desk.path(name)).unwrap()["y"].shape(), [ids.len(), 2]);
        }
    }
    assert_eq!(backups(&desk, "."), [""; 0]);
}

#[test]
fn a_single_file_that_may_hold_edits_is_kept() {
    let desk = Desk::new();
    desk.run(0, "explain model.json --dot graph.dot");
    let edited = desk.read("graph.dot").replace("monospace", "serif");
    desk.write("graph.dot", &edited);
    desk.run(0, "explain model.json --dot graph.dot");
    assert_eq!(desk.read("graph.dot.backup-1"), edited);

    // Results that carry no mark of the command line's.
    desk.run(0, &format!("{RUN} out.npz"));
    let results = tensor_file::read(desk.path("out.npz")).unwrap();
    for name in ["out.npz", "out.safetensors"] {
        tensor_file::write(desk.path(name), &results).unwrap();
        desk.run(0, &format!("{RUN} {name}"));
        assert_eq!(tensor_file::read(desk.path(&format!("{name}.backup-1"))).unwrap(), results);
    }
}

#[test]
fn private_results_stay_private_when_they_are_replaced() {
    let desk = Desk::new();
    desk.run(0, &format!("{RUN} out.npz"));
    fs::set_permissions(desk.path("out.npz"), fs::Permissions::from_mode(0o600)).unwrap();
    desk.inputs(&[0, 1]);
    desk.run(0, &format!("{RUN} out.npz"));
    assert_eq!(desk.path("out.npz").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_missing_folder_is_bad_usage_and_not_a_failed_run() {
    let desk = Desk::new();
    for line in ["check model.json --trace", "check model.json --stats", "tune model.json -o"] {
        let said = desk.run(2, &format!("{line} nowhere/file.json"));
        assert!(said.contains("there is no folder `nowhere`"), "{said}");
    }
}
