<!DOCTYPE a SYSTEM "d" [<!ENTITY % on "INCLUDE"><!ENTITY % p "<!ENTITY q '&#x41;'>">%p;]><a b='&q;&#10;'>&r;</a>~<?xml encoding="latin1"?>
<!ENTITY % t "CDATA"><![%on;[<!ATTLIST a xmlns:p %t; #FIXED "u"><!ENTITY r "%t;&lt;">]]><![IGNORE[<![ ]]>]]><!ELEMENT a (#PCDATA|b)*>
