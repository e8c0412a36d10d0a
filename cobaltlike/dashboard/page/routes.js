// The views, by the first part of the address. Those with a title are in the menu, in this order.
// A view turns grey while a daemon that it `needs` is away.

import { ganttView } from "./gantt.js";
import { hardwareView } from "./hardware.js";
import { imagesView } from "./images.js";
import { jobView } from "./job.js";
import { leasesView } from "./leases.js";
import { nodeView } from "./node.js";
import { projectsView } from "./projects.js";
import { queueView } from "./queue.js";
import { racksView } from "./racks.js";
import { usageView } from "./usage.js";

const BOTH = ["system", "queue-manager"];
export const VIEWS = {
  "": { title: "Racks", draw: racksView, needs: BOTH },
  timeline: { title: "Timeline", draw: ganttView, needs: BOTH },
  queue: { title: "Queue", draw: queueView, needs: ["queue-manager"] },
  hardware: { title: "Hardware", draw: hardwareView, needs: ["system"] },
  images: { title: "Images", draw: imagesView, needs: ["system"] },
  leases: { title: "Leases", draw: leasesView, needs: ["system"] },
  projects: { title: "Projects", draw: projectsView, needs: ["queue-manager"] },
  usage: { title: "Usage", draw: usageView, needs: ["queue-manager"] },
  job: { under: "queue", draw: jobView, needs: ["queue-manager"] },
  node: { under: "", draw: nodeView, needs: BOTH },
};
