//! Lets a test play a part in another process.

/// The program and arguments that run the current test again, as a process of its own.
pub(crate) fn this_test_again() -> [std::ffi::OsString; 5] {
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let test = test.name().unwrap().into();
    [program.into(), test, "--exact".into(), "--include-ignored".into(), "--nocapture".into()]
}
