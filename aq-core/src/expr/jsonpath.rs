pub(super) fn compile(_: &super::Program) -> Option<String> {
    None
}
