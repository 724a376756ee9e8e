SELECT id, renewed_at, roster FROM aq_client WHERE lapses_at > ?1 AND roster IS NOT NULL
