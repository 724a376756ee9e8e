<?xml version="1.0" encoding="Shift_JIS"?>
<a>あ</a>