// Every address is relative to this page, so that it works behind a proxy that adds TLS or a path prefix.
fetch("openapi.json")
  .then((response) => response.json())
  .then((spec) => {
    const url = new URL(".", location).href.replace(/\/$/, "");
    SwaggerUIBundle({ spec: { ...spec, servers: [{ url }] }, dom_id: "#routes", validatorUrl: null });
  });
