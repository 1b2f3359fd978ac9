//! Running hopbench and Wireshark's tools in a folder of their own.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A real run's results, which every later hopbench must open. The file never changes.
pub fn stored() -> Value {
    serde_json::from_str(include_str!("../data/format-1.json")).unwrap()
}

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    /// One that has the files of tests/data/inputs, which are of the kinds that users bring.
    pub fn with_inputs() -> Folder {
        let folder = Folder::new();
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/inputs"))
            .unwrap()
            .flatten()
        {
            fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
        }
        folder
    }

    /// The exit status, the standard output and the standard error.
    pub fn run(&self, program: &str, arguments: &str) -> (i32, String, String) {
        let mut command = Command::new(program);
        let output = command.args(arguments.split_whitespace()).current_dir(&self.0).output();
        let output = output.unwrap_or_else(|error| panic!("{program}: {error}; run scripts/test"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    pub fn hopbench(&self, arguments: &str) -> (i32, String, String) {
        self.run(env!("CARGO_BIN_EXE_hopbench"), arguments)
    }

    /// A shell script, in which `$hopbench` is the binary.
    pub fn shell(&self, script: &str) -> (i32, String, String) {
        self.write("script.sh", format!("hopbench='{}'\n{script}", env!("CARGO_BIN_EXE_hopbench")));
        self.run("sh", "-e script.sh")
    }

    /// The summary of a command that must succeed.
    #[track_caller]
    pub fn summary(&self, arguments: &str) -> Value {
        let (status, output, errors) = self.hopbench(&format!("{arguments} --json"));
        assert_eq!(status, 0, "{arguments}: {errors}");
        serde_json::from_str(&output).unwrap()
    }

    /// What a command that must be refused says.
    #[track_caller]
    pub fn refusal(&self, arguments: &str) -> String {
        let (status, output, errors) = self.hopbench(arguments);
        assert_eq!((status, output.as_str()), (2, ""), "{arguments}: {errors}");
        errors
    }

    /// A line for each frame, with these of tshark's fields.
    pub fn dissect(&self, file: &str, fields: &str) -> Vec<String> {
        let checks = ["ip", "udp", "tcp"].map(|layer| format!("-o {layer}.check_checksum:TRUE"));
        let fields: String = fields.split(' ').map(|field| format!(" -e {field}")).collect();
        let arguments =
            format!("-n -r {file} {} -T fields -E separator=/s{fields}", checks.join(" "));
        let (status, output, errors) = self.run("tshark", &arguments);
        assert_eq!(status, 0, "{errors}");
        output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    pub fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), bytes).unwrap();
    }

    /// A folder of that name, as a run would leave it.
    pub fn write_run(&self, name: &str, results: &Value) {
        fs::create_dir_all(self.0.path().join(name)).unwrap();
        self.write(&format!("{name}/results.json"), results.to_string());
    }

    /// Whether Debian's validator takes `instance` under that of hopbench's schemas.
    pub fn fits_schema(&self, schema: &str, instance: &Value) -> bool {
        self.write("schema.json", self.hopbench(&format!("schema {schema}")).1);
        self.write("instance.json", instance.to_string());
        self.run("/usr/bin/jsonschema", "--instance instance.json schema.json").0 == 0
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.path().join(file).exists()
    }

    /// A file of that many zeros, which takes no room.
    pub fn write_zeros(&self, file: &str, len: u64) {
        fs::File::create(self.0.path().join(file)).unwrap().set_len(len).unwrap();
    }
}
