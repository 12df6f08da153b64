// Every address is relative to this page, so that it works behind a proxy that adds TLS or a path prefix.
const FIRST_STEPS = [
  ["/experiments/{name}", "put"],
  ["/select", "post"],
  ["/feedback/short", "post"],
  ["/feedback/long", "post"],
  ["/experiments/{name}/stats", "get"],
];
const START = { name: "Start here", description: "Execute these five in order." };
const CLEAN_UP = { name: "Clean up" };
const PULL_ID = /"pull_id":\s*"([^"]+)"/;

fetch("openapi.json")
  .then((response) => response.json())
  .then((spec) => {
    // Only this page is regrouped: generated clients take their names from the document's own tags.
    FIRST_STEPS.forEach(([path, method], step) =>
      Object.assign(spec.paths[path][method], { tags: [START.name], "x-step": step }),
    );
    spec.paths["/experiments/{name}"].delete.tags = [CLEAN_UP.name];
    // Only `afterpull import` can make the bodies of these two.
    delete spec.paths["/experiments/{name}/imports"].post;
    delete spec.paths["/experiments/{name}/imports/parts"];
    const stepOf = (route) => route.getIn(["operation", "x-step"], 0);
    const examplePullId = spec.components.schemas.Short.examples[0].pull_id;
    let latestPullId = examplePullId;
    SwaggerUIBundle({
      spec: {
        ...spec,
        tags: [START, ...spec.tags, CLEAN_UP],
        servers: [{ url: new URL(".", location).href.replace(/\/$/, "") }],
      },
      dom_id: "#routes",
      validatorUrl: null,
      tryItOutEnabled: true,
      defaultModelsExpandDepth: 0,
      operationsSorter: (one, other) => stepOf(one) - stepOf(other),
      requestInterceptor: (request) =>
        Object.assign(request, { body: request.body?.replaceAll(examplePullId, latestPullId) }),
      responseInterceptor: (response) => {
        if (response.url.includes("/select")) latestPullId = response.text.match(PULL_ID)?.[1] ?? latestPullId;
        return response;
      },
    });
  });
