<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<!DOCTYPE a [<!ATTLIST b id ID #IMPLIED k (x|y) "x"><!ELEMENT a ((b,c?)+|d)*><!ENTITY e "<d>é&#38;amp;</d>">
<!NOTATION n PUBLIC "n"><!ENTITY u SYSTEM "u.png" NDATA n>]>
<?pi data?>
<a xmlns:p="urn:p" n="1" xml:lang="en-GB"> <b id="i" p:n="-2.5">3<c/>Ω<![CDATA[<]]></b><!-- c -->
<b id="j"><b>10</b><p:c xmlns="urn:d"><d xmlns="">x y</d></p:c></b>&e;<c xml:space="preserve"> </c></a>
